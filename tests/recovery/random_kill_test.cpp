#include <random>
#include <thread>

#include "support/worker.hpp"

namespace test {
namespace {

/// Four shards of 500 kills, so that they can run side by side.
class RandomKills : public testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(, RandomKills, testing::Range(0U, 4U));

TEST_P(RandomKills, NeverBlockOrCorruptTheOthers) {
  constexpr unsigned kills = is_sanitized ? 40 : 500;
  std::mt19937 random(GetParam());
  std::optional<Pool> pool;
  for (unsigned round = 0; round < kills; ++round) {
    // Most rounds share a pool, so that damage would add up; a new one has to grow again.
    if (round % 20 == 0) {
      pool = Pool::create({.size = 256_KiB, .max_size = 32_MiB, .auto_reclaim = round % 80 == 60})
                 .value();
    }
    Survivor survivor(*pool);
    const bool uses_mailboxes = round % 2 == 0 && round % 80 < 60;
    const Shared<Mailboxes> mailboxes;
    const Flag started;
    const Flag finished;
    const auto work = [&](bool is_victim) {
      if (is_victim) started.raise();
      Worker worker(*pool, survivor, uses_mailboxes ? &*mailboxes : nullptr,
                    static_cast<unsigned>(random()) + (is_victim ? 1 : 0));
      while (!finished.is_raised() && !testing::Test::HasFailure()) worker.step();
    };
    Child bystander([&] { work(false); });
    Child victim([&] { work(true); });
    started.await();
    std::this_thread::sleep_for(random() % 4000 * 1us);
    victim.kill();
    ASSERT_TRUE(victim.was_killed()) << "round " << round;
    ASSERT_OK(pool->check()) << "round " << round;
    finished.raise();
    ASSERT_TRUE(bystander.succeeds()) << "round " << round;
    ASSERT_TRUE(survivor.gets_everything_back()) << "round " << round;
  }
}

}  // namespace
}  // namespace test
