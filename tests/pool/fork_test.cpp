#include <thread>

#include "support/pools.hpp"

namespace test {
namespace {

TEST(Fork, TheChildIsANewMemberThatSharesNoBlockWithItsParent) {
  Pool pool = make_pool(8_MiB);
  pool.allocate(64).value();
  const MemberId parent = pool.member_id().value();
  const Shared<std::array<void*, 100>> childs;
  Child child([&] {
    for (void*& block : *childs) block = allocate(pool, 64);
    EXPECT_NE(pool.member_id().value(), parent);
  });
  ASSERT_TRUE(child.succeeds());
  for (void* block : fill_with(pool, 64)) {
    ASSERT_EQ(std::ranges::find(*childs, block), childs->end());
    pool.free(block).value();
  }
  EXPECT_EQ(pool.reclaim()->blocks, childs->size());
  EXPECT_TRUE(is_all_free(pool));
}

TEST(Fork, InheritedHandlesFreeNothing) {
  std::optional<Pool> pool = make_pool(4_MiB);
  Block block = pool->allocate(64).value();
  std::optional<std::pmr::vector<char>> container(std::in_place, 100, pool->memory_resource());
  std::optional<Anchor> anchor = pool->anchor({pool->base(), 4_MiB}).value();
  for (const bool joins_first : {false, true}) {
    Child child([&] {
      if (joins_first) {
        EXPECT_FAILS(pool->sender("c")->send(std::move(block)), invalid_argument, "inherited");
        const std::pmr::vector<char> own(1_MiB, pool->memory_resource());
      }
      block = {};
      container.reset();
      anchor.reset();
      pool.reset();
    });
    ASSERT_TRUE(child.succeeds());
    EXPECT_OK(pool->block_size(block.data()));
    EXPECT_OK(pool->block_size(container->data()));
    EXPECT_EQ(pool->trim().value(), 0U);
    const auto members = pool->members().value();
    ASSERT_EQ(members.size(), 1U);
    EXPECT_EQ(members[0].state, MemberState::alive);
  }
}

TEST(Fork, TheChildMayFreeItsParentsBlockOnPurpose) {
  Pool pool = make_pool(1_MiB);
  void* block = allocate(pool, 64);
  EXPECT_TRUE(Child([&] { EXPECT_OK(pool.free(block)); }).succeeds());
  EXPECT_FAILS(pool.free(block), invalid_argument, "already free");
  EXPECT_TRUE(is_all_free(pool));
}

TEST(Fork, APrivatePoolRefusesInTheChild) {
  Pool pool = Pool::create({.kind = PoolKind::process_private, .size = 1_MiB}).value();
  void* block = allocate(pool, 64);
  Child child([&] {
    EXPECT_FAILS(pool.allocate(64), unsupported, "child of fork");
    EXPECT_FAILS(pool.free(block), unsupported, "child of fork");
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_OK(pool.free(block));
}

TEST(Fork, AnIdleChildDoesNotMakeItsParentSeemAlive) {
  const std::string name = unique_name();
  const Flag forked;
  const Flag finished;
  Child parent([&] {
    Pool mine = Pool::open(name, {.timeout = 60s}).value();
    allocate(mine, 100);
    if (::fork() == 0) {
      forked.raise();
      ::_exit(eventually([&] { return finished.is_raised(); }) ? 0 : 1);
    }
    sleep_for_ever();
  });
  {
    Pool pool = Pool::create({.name = name, .size = 1_MiB}).value();
    forked.await();
    parent.kill();
    EXPECT_EQ(pool.members()->back().state, MemberState::died);
    EXPECT_EQ(pool.reclaim()->reachable_blocks, 1U);
  }
  finished.raise();
  EXPECT_TRUE(eventually([&] { return Pool::open(name).status() == Status::not_found; }));
}

TEST(Fork, AChildThatJoinsKeepsTheName) {
  for (const bool parent_leaves_first : {false, true}) {
    const std::string name = unique_name();
    std::optional<Pool> pool = Pool::create({.name = name, .size = 1_MiB}).value();
    const Flag started;
    const Flag may_join;
    const Flag joined;
    const Child child([&] {
      started.raise();
      may_join.await();
      stamp({static_cast<std::byte*>(allocate(*pool, 1_MiB)), 100}, 9);
      joined.raise();
      sleep_for_ever();
    });
    started.await();
    if (parent_leaves_first) pool.reset();
    may_join.raise();
    joined.await();
    pool.reset();
    EXPECT_TRUE(has_stamp({Pool::open(name).value().base(), 100}, 9));
  }
}

TEST(Fork, AnInheritedSenderSendsAsTheChild) {
  Pool pool = make_pool(1_MiB);
  std::optional<Sender> sender = pool.sender("c").value();
  auto receiver = pool.receiver("c").value();
  receiver.descriptor().value();
  Child child([&] {
    EXPECT_OK(sender->send(pool.allocate(33).value()));
    sender.reset();
  });
  ASSERT_TRUE(child.succeeds());
  EXPECT_TRUE(is_readable(receiver.descriptor().value(), 60s));
  EXPECT_EQ(receiver.receive(0s)->block().size(), 33U);
  EXPECT_EQ(receiver.peers().value(), 1U);
}

TEST(Fork, ManyForksWhileOtherThreadsWork) {
  if (is_sanitized) GTEST_SKIP() << "the sanitizers' own allocator is not safe across such a fork";
  const std::string name = unique_name();
  Pool pool = Pool::create({.name = name, .size = 16_MiB}).value();
  {
    const std::jthread allocating([&](const std::stop_token& stop) {
      for (std::size_t size = 1; !stop.stop_requested(); size = size * 3 % 200'003) {
        pool.allocate(size).value();
      }
    });
    const std::jthread joining([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) Pool::open(name).value().receiver("c")->descriptor().value();
    });
    for (int round = 0; round < 100; ++round) {
      ASSERT_TRUE(Child([&] {
                    EXPECT_OK(pool.allocate(100'000));
                    EXPECT_OK(Pool::open(name)->allocate(10));
                  }).succeeds());
    }
  }
  EXPECT_TRUE(is_all_free(pool));
}

}  // namespace
}  // namespace test
