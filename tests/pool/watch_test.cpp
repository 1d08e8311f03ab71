#include <csignal>
#include <list>
#include <map>

#include "support/crashes.hpp"

namespace test {
namespace {

using State = MemberState;

testing::AssertionResult is_next(MemberWatch& watch, MemberId id, State state, int pid) {
  if (!is_readable(watch.descriptor(), 60s)) return testing::AssertionFailure() << "no news came";
  const Member news = watch.next(0s).value();
  return testing::AssertionResult(news.id == id && news.state == state && news.pid == pid)
         << "member " << static_cast<std::uint64_t>(news.id) << ", state "
         << static_cast<int>(news.state) << ", PID " << news.pid;
}

TEST(Watch, ItsDescriptorTellsOfJoinsLeavesAndDeaths) {
  Pool pool = make_pool(1_MiB);
  std::optional<Pool> earlier = join(pool);
  const MemberId leaver = earlier->member_id().value();
  MemberWatch watch = pool.watch_members().value();
  EXPECT_FALSE(is_readable(watch.descriptor()));
  EXPECT_FAILS(watch.next(1ms), timed_out, "no member");

  const Shared<std::atomic<MemberId>> id;
  Child child([&] {
    *id = pool.member_id().value();
    sleep_for_ever();
  });
  ASSERT_TRUE(eventually([&] { return *id != MemberId{}; }));
  EXPECT_TRUE(is_next(watch, *id, State::alive, child.pid()));
  earlier.reset();
  EXPECT_TRUE(is_next(watch, leaver, State::left, ::getpid()));
  child.stop();
  EXPECT_FALSE(is_readable(watch.descriptor(), 50ms));
  child.kill();
  EXPECT_TRUE(is_next(watch, *id, State::died, child.pid()));

  pool.reclaim().value();
  EXPECT_FAILS(watch.next(50ms), timed_out, "no member");
  EXPECT_FALSE(is_readable(watch.descriptor()));
}

/// Runs `meanwhile` while a watching child is stopped, and then `judge` in the child.
void while_stopped(Pool& pool, const std::function<void()>& meanwhile,
                   const std::function<void(MemberWatch&)>& judge) {
  Child watcher([&] {
    MemberWatch watch = pool.watch_members().value();
    (void)::raise(SIGSTOP);
    judge(watch);
  });
  watcher.wait_until_stopped();
  meanwhile();
  watcher.resume();
  EXPECT_TRUE(watcher.succeeds());
}

TEST(Watch, MissesNobodyWhoCameAndWentThroughOneRecord) {
  Pool pool = make_pool(1_MiB);
  const Shared<std::array<MemberId, 40>> ids;
  const auto come_and_go = [&] {
    for (std::size_t index = 0; index < ids->size(); ++index) {
      ids->at(index) = index % 2 == 0 ? dead_member(pool, [] {}) : join(pool).member_id().value();
      pool.members().value();
    }
  };
  while_stopped(pool, come_and_go, [&](MemberWatch& watch) {
    for (std::size_t index = 0; index < ids->size(); ++index) {
      for (const State state : {State::alive, index % 2 == 0 ? State::died : State::left}) {
        const Member news = watch.next(0s).value();
        EXPECT_EQ(news.id, ids->at(index));
        EXPECT_EQ(news.state, state);
      }
    }
    EXPECT_FAILS(watch.next(0s), timed_out, "no member");
  });
}

TEST(Watch, SaysSoIfItFellTooFarBehindAndGoesOn) {
  Pool pool = make_pool(64_KiB);
  const auto come_and_go = [&] {
    for (int count = 0; count < 2100; ++count) join(pool);
  };
  while_stopped(pool, come_and_go, [&](MemberWatch& watch) {
    EXPECT_FAILS(watch.next(0s), limit_reached, "was lost");
    const MemberId id = join(pool).member_id().value();
    EXPECT_TRUE(is_next(watch, id, State::alive, ::getpid()));
  });
}

TEST(Watch, TellsOfEachOfManyRacingMembersOnce) {
  Pool pool = make_pool(1_MiB);
  MemberWatch watch = pool.watch_members().value();
  constexpr std::size_t processes = 4;
  constexpr std::size_t joins = 50;
  std::list<Child> racers;
  for (std::size_t count = 0; count < processes; ++count) {
    racers.emplace_back([&] {
      for (std::size_t round = 1; round < joins; ++round) join(pool);
      pool.member_id().value();
    });
  }
  std::map<MemberId, std::vector<State>> heard;
  for (std::size_t count = 0; count < 2 * processes * joins; ++count) {
    const Member news = watch.next(60s).value();
    heard[news.id].push_back(news.state);
  }
  const auto count_of = [&](State end) {
    return std::ranges::count(heard, std::vector{State::alive, end},
                              [](const auto& entry) { return entry.second; });
  };
  EXPECT_EQ(count_of(State::died), processes);
  EXPECT_EQ(count_of(State::left), processes * (joins - 1));
  EXPECT_FAILS(watch.next(50ms), timed_out, "no member");
}

TEST(Watch, AnInheritedOneRefuses) {
  Pool pool = make_pool(1_MiB);
  MemberWatch watch = pool.watch_members().value();
  EXPECT_TRUE(Child([&] { EXPECT_FAILS(watch.next(), invalid_argument, "fork"); }).succeeds());
}

}  // namespace
}  // namespace test
