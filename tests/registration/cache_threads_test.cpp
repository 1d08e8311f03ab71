// Caches and attachments under threads. Nothing here forks, so ThreadSanitizer runs it too.

#include <random>
#include <thread>

#include "os/thread.hpp"
#include "support/registrar.hpp"

namespace test {
namespace {

template <class Body>
void on_threads(unsigned count, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned index = 0; index < count; ++index) threads.emplace_back(body, index);
}

TEST(CacheThreads, AHitDoesNotWaitForAMiss) {
  for (const Threads threads : {Threads::caller, Threads::any}) {
    RecordingDevice device({.threads = threads});
    const Pages pages(8);
    Cache cache = device.cache();
    const Piece cached = use(cache, pages(0));
    const Flag pinning;
    const Flag may_go_on;
    device.before_pin = [&](const Request& request) {
      if (request.range.data() != pages.at(2)) return 0;
      pinning.raise();
      may_go_on.await();
      return 0;
    };
    const std::jthread slow([&] { use(cache, pages(2)); });
    pinning.await();
    pages.replace(6);
    std::jthread([&] { EXPECT_EQ(use(cache, pages(0)).keys.lkey, cached.keys.lkey); }).join();
    if (threads == Threads::any) use(cache, pages(4));
    may_go_on.raise();
  }
}

TEST(CacheThreads, ThoseThatMissTogetherPinOnce) {
  RecordingDevice device({.threads = Threads::any});
  const Pages pages(64);
  Cache cache = device.cache();
  std::atomic<unsigned> started = 0;
  device.before_pin = [&](const Request&) {
    return eventually([&] { return started == 4; }) ? 0 : EIO;
  };
  on_threads(4, [&](unsigned) {
    ++started;
    use(cache, pages.all());
  });
  EXPECT_EQ(device.pins, 1U);
  EXPECT_EQ(cache.stats().hit, 3U);
}

TEST(CacheThreads, LargePiecesArePinnedAtOnce) {
  if (os::usable_cpus() < 2) GTEST_SKIP() << "needs two processors";
  RecordingDevice device({.max_piece = 4_MiB, .threads = Threads::any});
  const Pages pages(16_MiB / page);
  std::atomic<unsigned> begun = 0;
  device.before_pin = [&](const Request&) {
    ++begun;
    return eventually([&] { return begun >= 2; }) ? 0 : EIO;
  };
  Cache cache = device.cache();
  EXPECT_EQ(cache.acquire(pages.all()).value().pieces().value().size(), 4U);
}

TEST(CacheThreads, AnyMayReleaseAlsoAfterTheAcquirerHasEnded) {
  const RecordingDevice device;
  const Pages pages(2);
  Cache cache = device.cache();
  const Piece piece = use(cache, pages(0));
  std::vector<Registration> held(20);
  for (Registration& each : held)
    std::jthread([&] { each = cache.acquire(pages(0)).value(); }).join();
  ASSERT_OK(cache.invalidate(pages(0)));
  for (Registration& each : held) {
    ASSERT_TRUE(device.is_live(piece));
    std::jthread([&] { each.release(); }).join();
  }
  EXPECT_FALSE(device.is_live(piece));
  EXPECT_EQ(cache.stats().hit, 20U);
}

TEST(CacheThreads, ARegistrarOfTheCallerRunsOneCallAtATime) {
  RecordingDevice device;
  std::atomic<int> inside = 0;
  const auto visit = [&](const auto&) {
    EXPECT_EQ(++inside, 1);
    std::this_thread::yield();
    return --inside;
  };
  device.before_pin = visit;
  device.before_unpin = visit;
  on_threads(3, [&](unsigned) {
    const Pages pages(1);
    Cache cache = device.cache("leave_pinned=off");
    for (int round = 0; round < 300; ++round) use(cache, pages(0));
  });
  EXPECT_EQ(device.unpins, 900U);
}

struct Mix {
  const char* registrar;
  const char* cache;
};

class CacheThreadsMix : public testing::TestWithParam<Mix> {};
INSTANTIATE_TEST_SUITE_P(, CacheThreadsMix,
                         testing::Values(Mix{"threads=any", "max_entries=24"},
                                         Mix{"threads=caller,max_piece=8KiB",
                                             "max_bytes=4MiB,max_entries=24"},
                                         Mix{"threads=any", "leave_pinned=off"},
                                         Mix{"threads=any,overlap=no", "max_entries=24"}));

// Each thread replaces only its own pages, which lie among those that all use.
TEST_P(CacheThreadsMix, WhatIsHeldIsPinnedAndNothingIsStale) {
  constexpr unsigned thread_count = 4;
  RecordingDevice device(RegistrarOptions::parse(GetParam().registrar).value());
  const Pages pages(64);
  Cache cache = device.cache(GetParam().cache);
  std::mutex passing;
  Registration passed;
  on_threads(thread_count, [&](unsigned self) {
    std::mt19937 random(self);
    const std::size_t own = self * 16 + 15;
    std::size_t pins_before_change = 0;
    for (int step = 0; step < (is_sanitized ? 2000 : 10'000); ++step) {
      const auto shared = pages(random() % 4 * 16 + random() % 13, 1 + random() % 3);
      const bool is_own = random() % 8 == 0;
      auto held =
          cache.acquire(is_own ? pages(own) : shared, Access{static_cast<unsigned>(random() % 2)});
      if (!held) {
        ASSERT_EQ(held.status(), Status::busy) << held.error().message();
        ASSERT_NE(std::strstr(GetParam().registrar, "overlap"), nullptr);
        continue;
      }
      const Piece piece = held->piece(is_own ? pages.at(own) : shared.data()).value();
      if (is_own) ASSERT_GT(piece.keys.lkey, pins_before_change);
      if (random() % 16 == 0) std::this_thread::yield();
      ASSERT_TRUE(device.is_live(piece));
      switch (random() % 64) {
        case 0:
          held->release();
          pins_before_change = device.pins;
          pages.replace(own);
          break;
        case 1:
          ASSERT_OK(cache.invalidate(shared));
          break;
        case 2:
          held->deregister();
          break;
        case 3:
          ASSERT_OK(cache.flush());
          break;
        case 4:
        case 5: {
          const std::lock_guard lock(passing);
          std::swap(passed, *held);
          break;
        }
        default:
          break;
      }
    }
  });
  passed.release();
  EXPECT_TRUE(cache.flush().value().empty());
  EXPECT_EQ(cache.stats().bytes_pinned + cache.stats().entries, 0U);
}

TEST(CacheThreads, ThoseThatNeedAPoolsPieceTogetherPinItOnce) {
  RecordingDevice device({.threads = Threads::any});
  Pool pool = Pool::create({.size = 1_MiB, .max_size = 16_MiB, .piece_size = 1_MiB}).value();
  Attachment attachment = pool.attach(device.registrar(), Access::local_write).value();
  on_threads(4, [&](unsigned) {
    std::vector<PinnedBlock> blocks;
    while (blocks.size() < 20) {
      blocks.push_back(attachment.allocate(100_KiB).value());
      EXPECT_TRUE(device.is_live(blocks.back().piece));
    }
  });
  const std::size_t pieces = attachment.pieces().value().size();
  EXPECT_GE(pieces, 2U);
  EXPECT_LE(device.pins, pool.size() / 1_MiB);
  EXPECT_EQ(device.unpins, 0U);
}

}  // namespace
}  // namespace test
