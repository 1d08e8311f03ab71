// UCX's registration cache, with real pins, in a member whose pages another member takes away.

#include "movers/ring.hpp"
#include "registration/ucx_cache.hpp"
#include "support/crashes.hpp"
#include "support/movers.hpp"

namespace test {
namespace {

/// Pins with io_uring exactly when UCX's cache misses.
class UcxSender {
 public:
  /// What a device would send of the bytes.
  std::vector<std::byte> send(std::span<std::byte> bytes) {
    const std::uint64_t pins = cache_.counts().pins;
    void* region = cache_.acquire(bytes.data(), bytes.size());
    if (cache_.counts().pins != pins) {
      const auto ring = static_cast<unsigned>(ring_.descriptor());
      const iovec range{bytes.data(), bytes.size()};
      (void)::io_uring_register(ring, IORING_UNREGISTER_BUFFERS, nullptr, 0);
      EXPECT_EQ(::io_uring_register(ring, IORING_REGISTER_BUFFERS, &range, 1), 0);
    }
    auto sent = ring_.read(0, bytes).value();
    cache_.release(region);
    return sent;
  }
  [[nodiscard]] std::uint64_t misses() const { return cache_.counts().pins; }

 private:
  cli::Ring ring_ = cli::Ring::open().value();
  bench::UcxCache cache_;
};

void expect_fresh_bytes_after(Pool& pool, const std::function<void()>& take_pages) {
  UcxSender sender;
  const auto send_new_block = [&](std::uint64_t seed) {
    const Block block = pool.allocate(pool.size()).value();
    stamp(block.bytes(), seed);
    EXPECT_TRUE(has_stamp(sender.send(block.bytes()), seed)) << "stale bytes in round " << seed;
  };
  send_new_block(1);
  send_new_block(2);
  ASSERT_EQ(sender.misses(), 1U) << "UCX does not cache this memory, so nothing is shown";
  take_pages();
  send_new_block(3);
  EXPECT_EQ(sender.misses(), 2U);
}

class Ucx : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS_OPEN(open_mover(MoverKind::ring)); }

  Pool pool = make_pool(1_MiB);
};

TEST_F(Ucx, HearsOfATrimInItsOwnProcess) {
  expect_fresh_bytes_after(pool, [&] { EXPECT_EQ(pool.trim().value(), pool.size()); });
}

TEST_F(Ucx, HearsOfAnotherMembersTrim) {
  expect_fresh_bytes_after(pool, [&] {
    EXPECT_TRUE(Child([&] { EXPECT_EQ(pool.trim().value(), pool.size()); }).succeeds());
  });
}

TEST_F(Ucx, HearsOfPagesThatAreReplacedToEndAQuarantine) {
  expect_fresh_bytes_after(pool, [&] {
    dead_member(pool, [&] {
      pool.set_device_writes(true).value();
      until_death(pool.allocate(pool.size()).value());
    });
    EXPECT_TRUE(Child([&] { EXPECT_OK(pool.allocate(pool.size())); }).succeeds());
  });
}

}  // namespace
}  // namespace test
