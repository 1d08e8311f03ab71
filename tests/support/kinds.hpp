#pragma once

#include <array>

#include "support/windows.hpp"

namespace test {

/// A suite that runs on every kind of host pool with every allocator.
class EveryKind : public testing::TestWithParam<std::tuple<PoolKind, Allocator>> {
 public:
  static auto all() {
    return testing::Combine(
        testing::Values(PoolKind::shared, PoolKind::process_private, PoolKind::window),
        testing::Values(Allocator::heap, Allocator::pages));
  }
  static std::string name(const testing::TestParamInfo<ParamType>& info) {
    constexpr std::array kinds{"shared", "private", "cuda", "window"};
    return std::string(kinds.at(static_cast<std::size_t>(std::get<0>(info.param)))) +
           (std::get<1>(info.param) == Allocator::heap ? "_heap" : "_pages");
  }

 protected:
  static Pool create(PoolOptions options) {
    std::tie(options.kind, options.allocator) = GetParam();
    if (!is_window()) return Pool::create(options).value();
    // It cannot grow, so it starts at its largest.
    if (options.max_size) options.size = options.max_size;
    const ScratchFile file(options.size.value_or(64_MiB));
    options.path = file.path();
    return Pool::create(options).value();
  }
  static bool is_window() { return std::get<0>(GetParam()) == PoolKind::window; }
  static bool has_slabs() { return std::get<1>(GetParam()) == Allocator::heap; }
};

}  // namespace test
