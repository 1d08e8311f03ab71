// Threads that sleep keep nothing that another needs.

#include <latch>
#include <list>
#include <random>
#include <thread>

#include "pool/state/handles.hpp"
#include "support/crashes.hpp"

namespace test {
namespace {

/// Threads that have used every class of sizes, freed everything, and now sleep.
class IdleThreads {
 public:
  IdleThreads(Pool& pool, unsigned count) {
    for (unsigned index = 0; index < count; ++index) {
      std::latch& done = done_.emplace_back(1);
      threads_.emplace_back([&pool, &done, this] {
        use_every_size(pool);
        done.count_down();
        wake_.wait();
        use_every_size(pool);
      });
      done.wait();
    }
  }
  IdleThreads(const IdleThreads&) = delete;
  IdleThreads& operator=(const IdleThreads&) = delete;
  ~IdleThreads() { wake_.count_down(); }

 private:
  static void use_every_size(Pool& pool) {
    for (std::size_t size = 16; size <= 64_KiB; size += size / 4)
      EXPECT_OK(pool.allocate(size, 60s));
  }

  std::latch wake_{1};
  std::list<std::latch> done_;
  std::list<std::jthread> threads_;
};

TEST(Revocation, LeavesNothingWithSleepingThreads) {
  for (const PoolKind kind : {PoolKind::shared, PoolKind::process_private}) {
    Pool pool = Pool::create({.kind = kind}).value();
    const IdleThreads idle(pool, 256);
    EXPECT_OK(pool.allocate(pool.size(), 60s));
  }
}

TEST(IdleMembers, StrandNothing) {
  Pool pool = Pool::create({}).value();
  std::list<Child> members;
  for (int count = 0; count < 32; ++count) {
    const Flag is_idle;
    members.emplace_back([&] {
      const IdleThreads idle(pool, 8);
      is_idle.raise();
      sleep_for_ever();
    });
    is_idle.await();
  }
  EXPECT_OK(pool.allocate(pool.size(), 60s));
  EXPECT_OK(pool.check());
}

TEST(IdleMembers, GiveUpTheirCachesForACallThatDoesNotWaitAndForATrim) {
  Pool pool = make_pool(8_MiB);
  Pool other = join(pool);
  {
    const IdleThreads idle(other, 2);
    EXPECT_OK(pool.allocate(pool.size()));
  }
  const IdleThreads idle(other, 2);
  EXPECT_EQ(pool.trim().value(), pool.size());
}

TEST(IdleMembers, ThatAreStoppedAreNamedAndMakeTrimFail) {
  Pool pool = Pool::create({.size = 8_MiB, .stall_timeout = 100ms}).value();
  const Flag is_idle;
  Child member([&] {
    const IdleThreads idle(pool, 1);
    is_idle.raise();
    sleep_for_ever();
  });
  is_idle.await();
  member.stop();
  const std::string process = "(process " + std::to_string(member.pid()) + ")";
  EXPECT_FAILS(pool.allocate(pool.size()), out_of_memory, process + " keep");
  EXPECT_FAILS(pool.trim(), timed_out, process + " does not answer");
  EXPECT_EQ(pool.stats()->committed, pool.size());
  member.resume();
  EXPECT_OK(pool.allocate(pool.size(), 60s));
}

TEST(Revocation, TakesNothingFromAThreadAtWork) {
  Pool pool = make_pool(8_MiB);
  {
    const auto work = [&](const std::stop_token& stop, unsigned seed) {
      std::minstd_rand random(seed);
      std::array<Block, 16> blocks;
      while (!stop.stop_requested()) {
        Block& block = blocks.at(random() % blocks.size());
        if (block) ASSERT_TRUE(is_sealed(block.data()));
        block = make_sealed(pool, 8 + random() % (random() % 16 == 0 ? 40_KiB : 200));
        if (random() % 256 == 0) std::this_thread::yield();
      }
    };
    const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
    for (int round = 0; round < 1000; ++round) {
      detail::Handles::state(pool)->heap().revoke_thread_caches();
      std::this_thread::sleep_for(50us);
    }
  }
  EXPECT_TRUE(is_all_free(pool));
}

}  // namespace
}  // namespace test
