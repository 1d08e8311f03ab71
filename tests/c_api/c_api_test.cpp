#include "support/c_api.hpp"

#include <thread>

namespace test {
namespace {

TEST_F(CInterface, BlocksMeanTheSameInEveryMember) {
  auto* block = static_cast<char*>(pinpool_alloc(pool, 6, 256));
  ASSERT_NE(block, nullptr);
  std::memcpy(block, "hello", 6);
  block = static_cast<char*>(pinpool_realloc(pool, block, 100'000));
  const std::uint64_t offset = pinpool_offset(pool, block);
  EXPECT_EQ(block, static_cast<char*>(pinpool_pool_base(pool)) + offset);
  void* seen = pinpool_address(other, offset);
  EXPECT_STREQ(static_cast<char*>(seen), "hello");
  std::size_t size = 0;
  EXPECT_C_OK(pinpool_block_size(other, seen, &size));
  EXPECT_EQ(size, 100_KiB);
  EXPECT_C_OK(pinpool_free(other, seen));
  EXPECT_C_FAILS(pinpool_free(pool, block), PINPOOL_INVALID_ARGUMENT, "already free");
  EXPECT_C_OK(pinpool_free(pool, nullptr));
  EXPECT_C_OK(pinpool_pool_check(pool));
  EXPECT_EQ(pinpool_offset(pool, &size), UINT64_MAX);
  EXPECT_EQ(pinpool_address(pool, pinpool_pool_size(pool)), nullptr);
}

TEST_F(CInterface, EachThreadHasItsOwnLastError) {
  EXPECT_EQ(pinpool_alloc(pool, 5_MiB, 0), nullptr);
  const char* text = pinpool_last_error();
  std::thread([] {
    EXPECT_EQ(pinpool_last_status(), PINPOOL_OK);
    EXPECT_STREQ(pinpool_last_error(), "");
    pinpool_pool* none = nullptr;
    EXPECT_C_FAILS(pinpool_pool_open_descriptor(-1, "", &none), PINPOOL_INVALID_ARGUMENT,
                   "no pool");
    EXPECT_EQ(pinpool_last_errno(), EBADF);
  }).join();
  EXPECT_NE(pinpool_alloc(pool, 1, 0), nullptr);
  EXPECT_EQ(pinpool_last_status(), PINPOOL_OUT_OF_MEMORY);
  EXPECT_EQ(pinpool_last_errno(), 0);
  EXPECT_STREQ(text, "cannot allocate 5 MiB: the pool's max_size is 4 MiB");
}

TEST_F(CInterface, KindsOptionsAndNullsAreChecked) {
  pinpool_pool* made = pool;
  EXPECT_C_FAILS(pinpool_pool_create("heap", "", &made), PINPOOL_INVALID_ARGUMENT, "\"heap\"");
  EXPECT_EQ(made, nullptr);
  EXPECT_C_FAILS(pinpool_pool_create("cuda", "mlock=on", &made), PINPOOL_INVALID_ARGUMENT, "mlock");
  EXPECT_C_FAILS(pinpool_pool_create("shared", "sz=1", &made), PINPOOL_INVALID_ARGUMENT, "\"sz\"");
  EXPECT_C_FAILS(pinpool_pool_create(nullptr, "", &made), PINPOOL_INVALID_ARGUMENT, "`kind`");
  EXPECT_C_FAILS(pinpool_pool_open("x", "", nullptr), PINPOOL_INVALID_ARGUMENT, "`pool`");
  EXPECT_C_FAILS(pinpool_pool_open("absent", "", &made), PINPOOL_NOT_FOUND, "absent");
  EXPECT_C_FAILS(pinpool_free(nullptr, name.data()), PINPOOL_INVALID_ARGUMENT, "`pool`");
  EXPECT_EQ(pinpool_alloc(nullptr, 1, 0), nullptr);
  pinpool_pool_close(nullptr);
  EXPECT_C_OK(pinpool_pool_create("private", nullptr, &made));
  EXPECT_EQ(pinpool_pool_size(made), 64_MiB);
  pinpool_pool_close(made);
  EXPECT_THAT(pinpool_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST_F(CInterface, MembersAreListedAndReclaimed) {
  Child child([&] {
    int descriptor = -1;
    pinpool_pool* by_descriptor = nullptr;
    pinpool_pool* by_name = nullptr;
    EXPECT_C_OK(pinpool_pool_export_descriptor(pool, &descriptor));
    EXPECT_C_OK(pinpool_pool_open_descriptor(descriptor, nullptr, &by_descriptor));
    EXPECT_C_OK(pinpool_pool_open_or_create(("name=" + name).c_str(), &by_name));
    pinpool_alloc(by_descriptor, 64, 0);
    pinpool_alloc(by_name, 1_MiB, 0);
    die();
  });
  ASSERT_TRUE(child.was_killed());
  std::array<pinpool_member, 3> members{};
  std::size_t count = members.size();
  std::uint64_t self = 0;
  EXPECT_C_OK(pinpool_pool_members(pool, members.data(), &count));
  EXPECT_C_OK(pinpool_pool_member_id(pool, &self));
  EXPECT_EQ(count, 4U);
  EXPECT_EQ(members[0].id, self);
  EXPECT_EQ(members[2].state, PINPOOL_MEMBER_DIED);
  EXPECT_EQ(members[2].pid, child.pid());
  pinpool_reclaimed reclaimed{};
  EXPECT_EQ(pinpool_pool_reclaim(pool, members[2].id, 4, nullptr), PINPOOL_INVALID_ARGUMENT);
  EXPECT_C_OK(pinpool_pool_reclaim(pool, members[2].id, 0, &reclaimed));
  EXPECT_EQ(reclaimed.bytes, 64U);
  EXPECT_C_OK(pinpool_pool_reclaim(pool, PINPOOL_ALL_DEAD, 0, &reclaimed));
  EXPECT_EQ(reclaimed.blocks, 1U);
}

TEST_F(CInterface, PinsTrimAndCounters) {
  pinpool_anchor* anchor = nullptr;
  std::uint64_t bytes = 0;
  EXPECT_C_OK(pinpool_pool_anchor(pool, pinpool_pool_base(pool), 1, &anchor));
  EXPECT_C_OK(pinpool_pool_trim(other, &bytes));
  EXPECT_EQ(bytes, 2_MiB);
  EXPECT_EQ(counter("committed"), 2_MiB);
  EXPECT_EQ(counter("size"), 4_MiB);
  EXPECT_C_FAILS(pinpool_pool_counter(pool, "x", &bytes), PINPOOL_NOT_FOUND, "no counter \"x\"");
  std::array<std::uint64_t, 64> on_node{};
  std::size_t nodes = on_node.size();
  if (pinpool_pool_placement(pool, on_node.data(), &nodes, &bytes) != PINPOOL_PERMISSION_DENIED) {
    EXPECT_GT(on_node.at(nodes - 1), 0U);
    EXPECT_EQ(bytes, 0U);
  }
  pinpool_anchor_close(anchor);
}

TEST_F(CInterface, AChannelTakesABlockOnce) {
  pinpool_sender* sender = nullptr;
  pinpool_receiver* receiver = nullptr;
  EXPECT_C_OK(pinpool_sender_open(pool, "c", "capacity=2", &sender));
  EXPECT_C_OK(pinpool_receiver_open(other, "c", nullptr, &receiver));
  int readable = -1;
  int writable = -1;
  EXPECT_C_OK(pinpool_receiver_descriptor(receiver, &readable));
  EXPECT_C_OK(pinpool_sender_descriptor(sender, &writable));
  EXPECT_TRUE(is_readable(writable));

  void* block = pinpool_alloc(pool, 64, 0);
  EXPECT_C_FAILS(pinpool_send(sender, block, 65, nullptr, 0, 0), PINPOOL_INVALID_ARGUMENT,
                 "has 64");
  EXPECT_C_OK(pinpool_send(sender, block, 50, "abc", 4, PINPOOL_FOREVER));
  EXPECT_C_FAILS(pinpool_send(sender, block, 50, nullptr, 0, 0), PINPOOL_BUSY, "queued");
  EXPECT_C_FAILS(pinpool_free(pool, block), PINPOOL_BUSY, "queued");
  EXPECT_TRUE(is_readable(readable, 60s));

  pinpool_message message{};
  EXPECT_C_OK(pinpool_receive(receiver, &message, PINPOOL_FOREVER));
  EXPECT_EQ(pinpool_offset(other, message.block), pinpool_offset(pool, block));
  EXPECT_EQ(message.block_size, 50U);
  EXPECT_EQ(message.size, 4U);
  EXPECT_STREQ(reinterpret_cast<char*>(message.bytes), "abc");
  EXPECT_C_FAILS(pinpool_receive(receiver, &message, 1000), PINPOOL_TIMED_OUT, "empty");
  EXPECT_EQ(message.block, nullptr);

  std::size_t peers = 9;
  EXPECT_C_OK(pinpool_sender_peers(sender, &peers));
  EXPECT_EQ(peers, 1U);
  pinpool_sender_close(sender);
  EXPECT_C_OK(pinpool_receiver_peers(receiver, &peers));
  EXPECT_EQ(peers, 0U);
  pinpool_receiver_close(receiver);
}

}  // namespace
}  // namespace test
