#pragma once

#include <chrono>
#include <functional>

namespace pinpool::cli {

/// How long one process waits for the other.
inline constexpr auto patience = std::chrono::seconds(20);

/// Throws what `body` throws in a child of fork, and what `meanwhile` throws here.
void in_second_process(
    const std::function<void()>& body, const std::function<void()>& meanwhile = [] {});

}  // namespace pinpool::cli
