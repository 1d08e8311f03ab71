#pragma once

#include <cstddef>
#include <span>

#include "backends/verbs/library.hpp"

namespace pinpool::verbs {

/// To be called after pages are registered. Once anything in the program has called ibv_fork_init,
/// some releases of libibverbs hide registered pages from children of fork. A child would then lose
/// an attached pool, and whatever shares a page with an idle entry. Every kernel that pinpool runs
/// on keeps pins right across a fork by itself, so this undoes the hiding.
void keep_visible_to_children(const Library& library, std::span<std::byte> pages) noexcept;

}  // namespace pinpool::verbs
