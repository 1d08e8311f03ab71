#include "support/pools.hpp"

namespace test {
namespace {

TEST(PrivateView, AWriteStaysInTheViewAndOtherPagesFollowThePool) {
  Pool pool = make_pool(4_MiB);
  const Block block = pool.allocate(1_MiB).value();
  const std::span shared = block.bytes().subspan(100);
  std::ranges::fill(shared, std::byte{1});
  const PrivateView view = pool.map_private(shared).value();
  ASSERT_EQ(view.bytes().size(), shared.size());
  EXPECT_EQ(view.bytes().front(), std::byte{1});
  EXPECT_FALSE(PrivateView::is_written(view.bytes()));

  view.bytes().front() = std::byte{2};
  shared.back() = std::byte{3};
  EXPECT_EQ(shared.front(), std::byte{1});
  EXPECT_EQ(view.bytes().back(), std::byte{3});
  EXPECT_TRUE(PrivateView::is_written(view.bytes()));
  EXPECT_FALSE(PrivateView::is_written(view.bytes().last(100)));
}

TEST(PrivateView, OnlyARangeWithinThePoolIsMapped) {
  Pool pool = make_pool(1_MiB);
  const int outside = 0;
  EXPECT_FAILS(pool.map_private(bytes_of(outside)), invalid_argument, "not within the pool");
  EXPECT_FAILS(pool.map_private({pool.base(), 0}), invalid_argument, "empty");
  EXPECT_FAILS(pool.map_private({pool.base() + 1, 1_MiB}), invalid_argument, "not within");
}

}  // namespace
}  // namespace test
