// The error of a full pool names the largest part, and its remedy works.

#include "support/crashes.hpp"

namespace test {
namespace {

class FullPool : public testing::Test {
 protected:
  static constexpr std::size_t most = 3_MiB;

  void expect_error(std::string_view part, std::string_view remedy) {
    const auto block = pool.allocate(2_MiB);
    EXPECT_FAILS(block, out_of_memory, "it has 3 MiB " + std::string(part) + ", 256 KiB with live");
    EXPECT_FAILS(block, out_of_memory, remedy);
  }
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "red zones change the figures";
  }
  void TearDown() override { EXPECT_OK(pool.allocate(2_MiB)); }

  Pool pool = make_pool(4_MiB);
  Block small = pool.allocate(256_KiB).value();
};

TEST_F(FullPool, NamesTheLiveMemberThatHasMost) {
  Pool other = join(pool);
  const Block block = other.allocate(most).value();
  EXPECT_FAILS(pool.allocate(2_MiB, 1ms), timed_out,
               "member " + std::to_string(static_cast<std::uint64_t>(other.member_id().value())) +
                   " (process " + std::to_string(::getpid()) + ") has 3 MiB");
}

TEST_F(FullPool, NamesADeadMemberToReclaim) {
  const MemberId dead = dead_member(pool, [&] { allocate(pool, most); });
  expect_error("with members that died or left",
               "died with 3 MiB that a survivor may know: reclaim");
  pool.reclaim(dead).value();
}

TEST_F(FullPool, NamesAChannelAndWhetherItHasAReceiver) {
  Sender sender = pool.sender("frames").value();
  sender.send(make_sealed(pool, 1_MiB)).value();
  sender.send(share_sealed(pool, 2_MiB)).value();
  {
    const Receiver receiver = pool.receiver("frames").value();
    expect_error("in queued messages", R"("frames" has 3 MiB in 2 queued messages: receive them)");
  }
  expect_error("in queued messages", "no receiver: start one, or discard the stranded");
  pool.discard_stranded_messages().value();
}

TEST_F(FullPool, NamesTheIssuerOfTickets) {
  const MemberId dead =
      dead_member(pool, [&] { pool.issue_ticket(share_sealed(pool, most)).value(); });
  expect_error("in unredeemed tickets", "reclaim it with cancel_tickets");
  pool.reclaim(dead, {.cancel_tickets = true}).value();
}

TEST_F(FullPool, NamesAQuarantineThatCannotEndByItself) {
  const Anchor anchor =
      pool.anchor({static_cast<std::byte*>(pool.address({})), pool.size()}).value();
  const MemberId dead = dead_member(pool, [&] {
    pool.set_device_writes(true).value();
    until_death(pool.allocate(most).value());
  });
  expect_error("in quarantine", "reclaim that member with end_quarantine");
  pool.reclaim(dead, {.end_quarantine = true}).value();
}

TEST_F(FullPool, NamesRootsAndWhatThePoolOwns) {
  pool.publish_root("weights", share_sealed(pool, most)).value();
  expect_error("in roots", "remove roots");
  pool.remove_root("weights").value();
  const Offset given = pool.give_to_pool(make_sealed(pool, most)).value();
  expect_error("given to the pool", "free blocks that were given");
  pool.adopt(given).value();
}

}  // namespace
}  // namespace test
