#pragma once

#include <pinpool/registrar.hpp>

#include <functional>
#include <span>
#include <vector>

namespace pinpool::cli {

using ReadPin = std::function<std::vector<std::byte>(const Piece&, std::span<const std::byte>)>;

/// Caches an ordinary page and replaces it in several ways. Each time, the next registration must
/// have the new bytes. On a host without the monitor the page is not cached, and the same holds.
void require_fresh_pins(const Registrar& registrar, const ReadPin& read);

}  // namespace pinpool::cli
