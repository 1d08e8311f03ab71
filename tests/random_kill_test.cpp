#include <random>
#include <thread>

#include "support/crashes.hpp"

namespace test {
namespace {

/// Blocks that workers leave for each other to free, as offsets plus one.
using Mailboxes = std::array<std::atomic<std::uint64_t>, 16>;

/// Does everything that a member can, at random, and verifies each block before it lets go.
class Worker {
 public:
  /// With mailboxes it does not reclaim, since that would free what the dead left in them.
  Worker(Pool& pool, Mailboxes* mailboxes, unsigned seed)
      : pool_(pool), mailboxes_(mailboxes), random_(seed) {}

  void step() {
    Block& block = blocks_.at(random_() % blocks_.size());
    ASSERT_TRUE(!block || is_sealed(block.data()));
    const std::size_t size = 8 + random_() % (64U << random_() % 12);
    const auto choice = random_() % 200;
    if (choice == 0) {
      pool_.trim().value();
    } else if (choice == 1) {
      std::thread([&] { block = make_sealed(pool_, size); }).join();
    } else if (choice == 2) {
      join(pool_).allocate(size).value();
    } else if (choice == 3 && mailboxes_ == nullptr) {
      pool_.reclaim().value();
    } else if (choice < 20 && block) {
      block.resize(size).value();
      seal(block.bytes());
    } else if (choice < 50 && block) {
      expect_routine(sender_.send(std::move(block), 0s).status());
    } else if (choice < 80) {
      auto message = receiver_.receive(0s);
      expect_routine(message.status());
      if (message) block = std::move(message->block());
    } else if (choice < 110 && block && mailboxes_ != nullptr) {
      swap_with_mailbox(block);
    } else {
      block = pool_.allocate(size).value();
      seal(block.bytes());
    }
  }

 private:
  static void expect_routine(Status status) {
    EXPECT_TRUE(status == Status::ok || status == Status::timed_out || status == Status::peer_gone);
  }

  void swap_with_mailbox(Block& block) {
    const auto mine = static_cast<std::uint64_t>(block.data() - pool_.base());
    (void)block.release();
    const std::uint64_t theirs = mailboxes_->at(random_() % mailboxes_->size()).exchange(mine + 1);
    if (theirs == 0) return;
    EXPECT_TRUE(is_sealed(pool_.base() + theirs - 1));
    EXPECT_OK(pool_.free(pool_.base() + theirs - 1));
  }

  Pool& pool_;
  Mailboxes* mailboxes_;
  std::mt19937 random_;
  Sender sender_ = pool_.sender(Survivor::channel).value();
  Receiver receiver_ = pool_.receiver(Survivor::channel).value();
  std::array<Block, 48> blocks_;
};

/// Four shards of 500 kills, so that they can run side by side.
class RandomKills : public testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(, RandomKills, testing::Range(0U, 4U));

TEST_P(RandomKills, NeverBlockOrCorruptTheOthers) {
  constexpr unsigned kills = is_sanitized ? 40 : 500;
  std::mt19937 random(GetParam());
  std::optional<Pool> pool;
  for (unsigned round = 0; round < kills; ++round) {
    // Most rounds share a pool, so that damage would add up; a new one has to grow again.
    if (round % 20 == 0) pool = Pool::create({.size = 256_KiB, .max_size = 32_MiB}).value();
    Survivor survivor(*pool);
    const Shared<Mailboxes> mailboxes;
    const Flag started;
    const Flag finished;
    const auto work = [&](bool is_victim) {
      if (is_victim) started.raise();
      Worker worker(*pool, round % 2 == 0 ? &*mailboxes : nullptr,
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
