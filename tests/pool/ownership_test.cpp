#include "support/crashes.hpp"

namespace test {
namespace {

std::vector<Offset> offsets_owned_by(Pool& pool, MemberId owner) {
  std::vector<Offset> offsets;
  for (const BlockExtent& block : pool.blocks(owner).value()) offsets.push_back(block.offset);
  return offsets;
}

Offset offset_of(const Pool& pool, const void* block) {
  return pool.offset(block).value_or(Offset{UINT64_MAX});
}

TEST(Ownership, AnAdoptedBlockIsSparedByItsOldOwnersReclaim) {
  Pool pool = make_pool(1_MiB);
  const Shared<Offset> offset;
  const MemberId dead = dead_member(pool, [&] {
    *offset = offset_of(pool, make_sealed(pool, 100).release());
    allocate(pool, 100);
  });
  Block block = pool.adopt(*offset).value();
  EXPECT_GE(block.size(), 100U);
  EXPECT_EQ(offsets_owned_by(pool, pool.member_id().value()), std::vector{*offset});
  EXPECT_EQ(pool.reclaim(dead)->blocks, 1U);
  EXPECT_TRUE(is_sealed(block.data()));
  block = {};
  EXPECT_TRUE(is_all_free(pool));
}

TEST(Ownership, OnlyALiveBlockCanBeAdopted) {
  Pool pool = make_pool(1_MiB);
  Block block = pool.allocate(100).value();
  const Offset offset = offset_of(pool, block.data());
  EXPECT_FAILS(pool.adopt(offset_of(pool, block.data() + 16)), invalid_argument, "no live block");
  EXPECT_FAILS(pool.adopt(Offset{1_MiB}), invalid_argument, "the pool has 1 MiB");
  pool.sender("c")->send(std::move(block)).value();
  EXPECT_FAILS(pool.adopt(offset), busy, "queued");
  pool.receiver("c")->receive().value();
  EXPECT_FAILS(pool.adopt(offset), invalid_argument, "no live block");
}

TEST(Ownership, WhatThePoolOwnsIsNeverReclaimed) {
  Pool pool = make_pool(1_MiB);
  const Shared<Offset> offset;
  dead_member(pool, [&] { *offset = pool.give_to_pool(make_sealed(pool, 100)).value(); });
  EXPECT_EQ(pool.reclaim()->blocks, 0U);
  EXPECT_EQ(pool.members()->size(), 1U);
  EXPECT_EQ(offsets_owned_by(pool, the_pool), std::vector{*offset});
  EXPECT_FAILS(pool.give_to_pool({}), invalid_argument, "empty");
  EXPECT_TRUE(is_sealed(pool.adopt(*offset)->data()));
  EXPECT_TRUE(is_all_free(pool));
}

TEST(Ownership, BlocksAreListedByOwner) {
  Pool pool = make_pool(32_MiB);
  const Block unrelated = pool.allocate(100).value();
  const Shared<std::array<Offset, 4>> offsets;
  const MemberId dead = dead_member(pool, [&] {
    const std::array sizes{100UL, 5_MiB, 20_KiB, 5000UL};
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      offsets->at(index) = offset_of(pool, allocate(pool, sizes.at(index)));
    }
    pool.allocate(30_KiB).value();
    (void)share_sealed(pool, 100).release();
  });
  std::ranges::sort(*offsets);
  EXPECT_EQ(offsets_owned_by(pool, dead), std::vector(offsets->begin(), offsets->end()));
  for (const auto& [offset, size] : pool.blocks(dead).value()) {
    EXPECT_EQ(size, pool.block_size(pool.address(offset)).value());
  }
  EXPECT_FAILS(pool.blocks(MemberId{123'456'789}), not_found, "never had");

  pool.reclaim().value();
  const MemberId next = dead_member(pool, [&] { allocate(pool, 100); });
  EXPECT_EQ(pool.blocks(next)->size(), 1U);
  EXPECT_EQ(pool.blocks(dead)->size(), 0U);
}

}  // namespace
}  // namespace test
