#pragma once

#include <array>

#include "support/pools.hpp"

namespace test {

/// A suite that runs on every kind of host pool with every allocator.
class EveryKind : public testing::TestWithParam<std::tuple<PoolKind, Allocator>> {
 public:
  static auto all() {
    return testing::Combine(testing::Values(PoolKind::shared, PoolKind::process_private),
                            testing::Values(Allocator::heap, Allocator::pages));
  }
  static std::string name(const testing::TestParamInfo<ParamType>& info) {
    constexpr std::array kinds{"shared", "private", "cuda"};
    return std::string(kinds.at(static_cast<std::size_t>(std::get<0>(info.param)))) +
           (std::get<1>(info.param) == Allocator::heap ? "_heap" : "_pages");
  }

 protected:
  static Pool create(PoolOptions options) {
    std::tie(options.kind, options.allocator) = GetParam();
    return Pool::create(options).value();
  }
  static bool has_slabs() { return std::get<1>(GetParam()) == Allocator::heap; }
};

}  // namespace test
