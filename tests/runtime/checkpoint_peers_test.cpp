#include <sys/resource.h>

#include <thread>

#include "core/text.hpp"
#include "support/checkpoints.hpp"
#include "support/remote.hpp"

namespace test {
namespace {

class CheckpointPeers : public WithCheckpoints {
 protected:
  static Status checkpoint_at(Remote& process, Timeout timeout = 60s) {
    return process.run([=] { return checkpoint(timeout).status(); });
  }
  static void resume_at(Remote& process) {
    process.run([] { EXPECT_OK(resume()); });
  }
  bool is_cached(const Offer& which) {
    const auto found = peers.find(which.token, which.range, Rights::read);
    return found && is_painted(found->bytes(), which.range.address, 1);
  }

  Remote owner;
  Offer lasting = owner.make(Where::pool, 64_KiB);
  Offer passing = owner.make(Where::pool, 64_KiB);
  Peers peers = make_peers();
};

TEST_F(CheckpointPeers, ImportsAndConnectionsGoAndPersistentOnesComeBack) {
  const std::size_t sockets = count_descriptors_of("socket:");
  ASSERT_OK(peers.map(lasting.token, Rights::read, Flags::persist));
  ASSERT_OK(peers.map(passing.token, Rights::read));
  EXPECT_EQ(checkpoint().value().unmapped, 2U);
  EXPECT_EQ(count_descriptors_of("socket:"), sockets);
  EXPECT_EQ(peers.stats().bytes_mapped, 0U);
  EXPECT_FAILS(peers.map(passing.token, Rights::read), busy, "ready for a checkpoint");
  EXPECT_EQ(owner.withdraw(passing, 60s), Status::ok);

  EXPECT_EQ(resume().value().lost, 0U);
  EXPECT_EQ(peers.stats().entries, 1U);
  EXPECT_TRUE(is_cached(lasting));
}

TEST_F(CheckpointPeers, AMappingThatIsHeldIsNamed) {
  ASSERT_OK(peers.map(passing.token, Rights::read));
  const Mapping held = peers.map(lasting.token, Rights::read).value();
  EXPECT_FAILS(checkpoint(), busy,
               core::format("a mapping of 64 KiB at {:#x} in process {}", lasting.range.address,
                            owner.process().pid()));
  EXPECT_TRUE(is_cached(passing));
}

TEST_F(CheckpointPeers, PersistentImportsWhoseTokensHaveEndedAreLost) {
  Remote dying;
  const Offer of_the_dead = dying.make(Where::pool, 64_KiB);
  for (const Offer& each : {passing, lasting, of_the_dead})
    ASSERT_OK(peers.map(each.token, Rights::read, Flags::persist));
  ASSERT_OK(checkpoint());
  owner.revoke(passing);
  dying.process().kill();
  EXPECT_EQ(resume().value().lost, 2U);
  EXPECT_TRUE(is_cached(lasting));
}

TEST_F(CheckpointPeers, ALackOfDescriptorsLosesNoPersistentImport) {
  ASSERT_OK(peers.map(lasting.token, Rights::read, Flags::persist));
  ASSERT_OK(checkpoint());
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{0, limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &none);
  const auto refused = resume();
  ::setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_FAILS(refused, limit_reached, "give the event again");
  EXPECT_EQ(resume().value().lost, 0U);
  EXPECT_EQ(peers.stats().entries, 1U);
}

TEST_F(CheckpointPeers, AnOwnerSendsItsPeersAwayAndItsTokensStayValid) {
  const auto count_sockets = [] { return count_descriptors_of("socket:"); };
  const std::size_t sockets = owner.run(count_sockets);
  ASSERT_OK(peers.map(lasting.token, Rights::read, Flags::persist));
  ASSERT_TRUE(reads_paint(peers, passing, passing.range, 1, Copy::bounce));
  ASSERT_EQ(checkpoint_at(owner), Status::ok);
  EXPECT_EQ(owner.run(count_sockets), sockets);
  EXPECT_FAILS(peers.map(passing.token, Rights::read), busy, "owner is in a checkpoint");

  resume_at(owner);
  EXPECT_TRUE(is_cached(lasting));
  EXPECT_FALSE(is_cached(passing));
  EXPECT_TRUE(reads_paint(peers, passing, passing.range, 1));
}

TEST_F(CheckpointPeers, AnOwnerNamesThePeerThatHoldsItsMemory) {
  Mapping held = peers.map(lasting.token, Rights::read).value();
  owner.run([pid = ::getpid()] {
    EXPECT_FAILS(checkpoint(100ms), busy, core::format("the connection of process {}", pid));
  });
  EXPECT_TRUE(is_painted(held.bytes(), lasting.range.address, 1));
  EXPECT_TRUE(reads_paint(peers, passing, passing.range, 1));
  held.release();
  EXPECT_EQ(checkpoint_at(owner), Status::ok);
}

TEST_F(CheckpointPeers, ProcessesMayGoOnInAnyOrder) {
  ASSERT_OK(peers.map(lasting.token, Rights::read, Flags::persist));
  ASSERT_EQ(checkpoint_at(owner), Status::ok);
  ASSERT_OK(checkpoint());
  EXPECT_EQ(resume().value().lost, 0U);
  resume_at(owner);
  EXPECT_TRUE(is_cached(lasting));
}

TEST_F(CheckpointPeers, WhatIsReleasedMeanwhileDoesNotComeBack) {
  for (const Offer& each : {passing, lasting})
    ASSERT_OK(peers.map(each.token, Rights::read, Flags::persist));
  ASSERT_OK(checkpoint());
  ASSERT_OK(peers.drop(passing.token, passing.range));
  ASSERT_OK(resume());
  EXPECT_TRUE(is_cached(lasting));
  EXPECT_FALSE(is_cached(passing));
}

TEST_F(CheckpointPeers, AThreadThatKeepsCopyingGetsTheRightBytesOrBusy) {
  std::atomic<std::size_t> copies = 0;
  const std::jthread copier([&](const std::stop_token& stop) {
    std::vector<std::byte> bytes(256);
    for (; !stop.stop_requested(); std::this_thread::yield()) {
      std::ranges::fill(bytes, std::byte{});
      const auto read = peers.read(lasting.token, lasting.range.address, bytes);
      EXPECT_TRUE(read ? is_painted(bytes, lasting.range.address, 1)
                       : fails(read, Status::busy, "checkpoint"));
      copies += read ? 1U : 0U;
    }
  });
  for (int round = 0; round < 40; ++round) {
    const std::size_t before = copies;
    ASSERT_TRUE(eventually([&] { return copies > before + 2; }));
    if (round % 2 == 0) {
      ASSERT_TRUE(eventually([] { return checkpoint().has_value(); }));
      EXPECT_EQ(peers.stats().entries + peers.stats().peers, 0U);
      ASSERT_OK(resume());
    } else {
      ASSERT_EQ(checkpoint_at(owner), Status::ok);
      resume_at(owner);
    }
  }
}

}  // namespace
}  // namespace test
