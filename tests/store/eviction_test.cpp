#include <gmock/gmock.h>

#include <csignal>
#include <list>
#include <random>

#include "support/stores.hpp"

namespace test {
namespace {

class StoreEviction : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(has_only_entries(pool)); }

  void put(std::uint64_t number, std::size_t size) {
    cache.put(std::to_string(number), block_for(pool, number, size)).value();
  }
  bool has(std::uint64_t number) { return cache.contains(std::to_string(number)).value(); }

  Pool pool = Pool::create({.size = 8_MiB, .stall_timeout = 200ms}).value();
  Store cache = pool.store("cache", {.evict = true}).value();
};

TEST_F(StoreEviction, AnyAllocationTakesTheLeastRecentlyUsedThatNobodyHolds) {
  Store lasting = pool.store("lasting").value();
  lasting.put("oldest", block_for(pool, 99, 1_MiB)).value();
  for (std::uint64_t number = 0; number < 7; ++number) put(number, 1_MiB);
  const Hold held = cache.get("1").value();
  for (const char* key : {"0", "2", "4", "5", "6"}) cache.get(key).value();

  Pool other = join(pool);
  const Block first = other.allocate(1_MiB).value();
  EXPECT_THAT(keys_of(cache), testing::ElementsAre("0", "1", "2", "4", "5", "6"));
  const Block second = other.allocate(1_MiB, 10s).value();
  EXPECT_THAT(keys_of(cache), testing::ElementsAre("1", "2", "4", "5", "6"));
  EXPECT_EQ(cache.stats().evictions, 2U);

  const std::vector<void*> rest = fill_with(pool, 1_MiB);
  EXPECT_EQ(rest.size(), 4U);
  EXPECT_THAT(keys_of(cache), testing::ElementsAre("1"));
  EXPECT_TRUE(is_block_for(held.bytes(), 1));
  EXPECT_TRUE(is_block_for(lasting.get("oldest")->bytes(), 99));
  EXPECT_FAILS(pool.allocate(1_MiB), out_of_memory, "in stores");
  free_all(pool, rest);
}

TEST_F(StoreEviction, ABlockThatAnotherStoreHasIsNotWorthEvicting) {
  put(0, 4_MiB);
  pool.publish_root("root", cache.get("0").value()).value();
  put(1, 4_MiB);
  put(2, 4_MiB);
  EXPECT_THAT(keys_of(cache), testing::ElementsAre("0", "2"));
}

TEST_F(StoreEviction, ThePoolGrowsFirstAndTheSoftLimitLeavesStoresOut) {
  Pool growing = Pool::create({.size = 1_MiB, .max_size = 32_MiB, .soft_limit = 4_MiB}).value();
  Store store = growing.store("cache", {.evict = true}).value();
  for (int number = 0; number < 16; ++number)
    store.put(std::to_string(number), growing.allocate(1_MiB, 10s).value()).value();
  std::vector<Block> backlog;
  while (auto block = growing.allocate(1_MiB, 1ms)) backlog.push_back(std::move(*block));
  EXPECT_LT(backlog.size(), 12U);
  EXPECT_EQ(store.stats().evictions, 0U);
}

TEST_F(StoreEviction, AWaiterBelowTheSoftLimitEvictsWhereNoGapIsLargeEnough) {
  Pool growing = Pool::create({.size = 1_MiB, .max_size = 32_MiB, .soft_limit = 8_MiB}).value();
  Store store = growing.store("cache", {.evict = true}).value();
  for (int number = 0; number < 32; ++number)
    store.put(std::to_string(number), growing.allocate(1_MiB, 10s).value()).value();
  for (int number = 0; number < 32; number += 2) (void)store.remove(std::to_string(number));
  EXPECT_OK(growing.allocate(3_MiB, 1s));
}

TEST_F(StoreEviction, TheSoftLimitLeavesOutSmallEntriesThatTakeAPageEach) {
  Pool growing =
      Pool::create(
          {.size = 1_MiB, .max_size = 32_MiB, .soft_limit = 2_MiB, .allocator = Allocator::pages})
          .value();
  Store store = growing.store("store").value();
  for (int number = 0; number < 2000; ++number)
    store.put(std::to_string(number), growing.allocate(100, 1s).value()).value();
  EXPECT_GT(growing.size(), 4_MiB);
}

TEST_F(StoreEviction, AWaiterGetsAnEntrysRoomOnceItsReaderHasDied) {
  put(0, 6_MiB);
  const Flag holds;
  Child reader([&] {
    until_death(cache.get("0").value());
    holds.raise();
    sleep_for_ever();
  });
  holds.await();
  EXPECT_FAILS(pool.allocate(6_MiB, 10ms), timed_out, "no room came");
  Child waiter([&] { EXPECT_OK(pool.allocate(6_MiB, forever)); });
  reader.kill();
  EXPECT_TRUE(waiter.succeeds());
}

TEST_F(StoreEviction, ABlockThatCannotFitEvictsNothing) {
  for (std::uint64_t number = 0; number < 8; ++number) put(number, 1_MiB);
  const Hold in_the_middle = cache.get("4").value();
  EXPECT_FAILS(pool.allocate(5_MiB), out_of_memory, "store \"cache\" has");
  EXPECT_EQ(cache.stats().evictions, 0U);
}

TEST_F(StoreEviction, RepeatedTriesForASmallerBlockThatCannotFitDoNotEmptyTheStore) {
  Pool large = Pool::create({.size = 128_MiB}).value();
  Store store = large.store("cache", {.evict = true}).value();
  std::vector<Block> obstacles;
  for (int number = 0; number < 256; ++number) {
    obstacles.push_back(large.allocate(256_KiB).value());
    store.put(std::to_string(number), large.allocate(256_KiB).value()).value();
  }
  for (int tries = 0; tries < 50; ++tries) EXPECT_FALSE(large.allocate(900_KiB));
  EXPECT_GT(store.stats().entries, 200U);
}

TEST_F(StoreEviction, ALargeBlockAmongSmallEntriesDoesNotEmptyTheStore) {
  std::uint64_t count = 0;
  while (cache.stats().evictions == 0) {
    for (int more = 0; more < 100; ++more) put(count++, 1000);
  }
  // In random order, so that the oldest entries are scattered.
  std::mt19937 random(1);
  for (std::uint64_t step = 0; step < 3 * count; ++step)
    (void)cache.get(std::to_string(random() % count));
  const std::size_t before = cache.stats().entries;
  EXPECT_OK(pool.allocate(512_KiB, 256_KiB));
  EXPECT_GT(cache.stats().entries, before * 3 / 4);
}

TEST_F(StoreEviction, TinyEntriesGiveWayWhenShareRecordsRunOut) {
  constexpr std::uint64_t count = 300'000;
  for (std::uint64_t number = 0; number < count; ++number) put(number, 8);
  EXPECT_GT(cache.stats().evictions, 0U);
  EXPECT_TRUE(has(count - 1));
  // More holders than the block's record has slots for.
  const Hold last = cache.get(std::to_string(count - 1)).value();
  std::vector<Ticket> tickets(200);
  for (Ticket& ticket : tickets) ticket = pool.issue_ticket(last).value();
  for (const Ticket& ticket : tickets) pool.redeem(ticket).value();
}

TEST_F(StoreEviction, AByteLimitEvictsFromItsOwnStoreOrRefuses) {
  put(0, 100);
  Store limited = pool.store("limited", {.evict = true, .max_bytes = 300}).value();
  for (const char* key : {"a", "b", "c", "a", "d"})
    limited.put(key, make_sealed(pool, 100)).value();
  EXPECT_THAT(keys_of(limited), testing::ElementsAre("a", "c", "d"));
  // Neither a put that is refused nor one that replaces an entry of its size needs room.
  EXPECT_FAILS(limited.put_if_absent("d", make_sealed(pool, 300)), already_exists, "already");
  EXPECT_FAILS(limited.put("e", make_sealed(pool, 301)), limit_reached, "no entry can be larger");
  EXPECT_OK(limited.put("c", make_sealed(pool, 100)));
  EXPECT_EQ(limited.stats().evictions, 1U);
  const Hold held = limited.get("a").value();
  EXPECT_FAILS(limited.put("e", make_sealed(pool, 201)), limit_reached, "entries that are held");
  EXPECT_THAT(keys_of(limited), testing::ElementsAre("a", "c", "d"));
  EXPECT_TRUE(has(0));

  Store fixed = pool.store("fixed", {.max_bytes = 100}).value();
  fixed.put("a", make_sealed(pool, 100)).value();
  EXPECT_FAILS(fixed.put("b", make_sealed(pool, 8)), limit_reached, "remove entries");
}

TEST_F(StoreEviction, ARunIsEvictedFromItsEnd) {
  for (std::uint64_t number = 0; number < 8; ++number) put(number, 1_MiB);
  const std::vector<std::string_view> run{"0", "1", "2", "3", "4", "5", "6", "7"};
  EXPECT_EQ(cache.get_run(run)->size(), 8U);
  put(8, 1_MiB);
  put(9, 1_MiB);
  EXPECT_EQ(cache.get_run(run)->size(), 6U);
}

TEST_F(StoreEviction, GoesOnBesideAStoppedWriter) {
  for (std::uint64_t number = 0; number < 120; ++number) put(number, 64_KiB);
  Child writer([&] {
    signal_at(core::CrashPoint::entry_logged, SIGSTOP);
    (void)cache.remove("0");
  });
  writer.wait_until_stopped();
  const std::vector<void*> blocks = fill_with(pool, 64_KiB);
  EXPECT_GT(blocks.size(), 90U);
  free_all(pool, blocks);
}

TEST_F(StoreEviction, RacingWritersOfMixedSizesNeverFailNorExceedALimit) {
  pool.store("limited", {.evict = true, .max_bytes = 1_MiB}).value();
  std::list<Child> writers;
  for (unsigned seed = 0; seed < 3; ++seed) {
    writers.emplace_back([&, seed] {
      Pool mine = join(pool);
      std::array stores{mine.store("cache").value(), mine.store("limited").value()};
      std::mt19937 random(seed);
      for (int step = 0; step < (is_sanitized ? 1500 : 8000); ++step) {
        const std::uint64_t number = random() % 4000;
        Store& store = stores.at(random() % 4 / 3);
        if (const auto hold = store.get(std::to_string(number))) {
          ASSERT_TRUE(is_block_for(hold->bytes(), number));
        } else {
          ASSERT_OK(store.put(std::to_string(number),
                              block_for(mine, number, 8 + random() % (16U << number % 14))));
        }
      }
    });
  }
  for (Child& writer : writers) EXPECT_TRUE(writer.succeeds());
  EXPECT_LE(pool.store("limited")->stats().bytes, 1_MiB);
  EXPECT_GT(cache.stats().evictions, 0U);
}

}  // namespace
}  // namespace test
