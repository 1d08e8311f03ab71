// Pool memory under a device: pinned pools, and a cache's entries on a pool.

#include <thread>

#include "support/registrar.hpp"

namespace test {
namespace {

constexpr Access writing = Access::local_write | Access::remote_write;
constexpr std::size_t piece_size = 2_MiB;

bool covers(const Piece& piece, std::span<const std::byte> bytes) {
  return piece.base <= bytes.data() && bytes.data() + bytes.size() <= piece.base + piece.length;
}

bool device_writes(Pool& pool) {
  const auto members = pool.members().value();
  return std::ranges::find(members, pool.member_id().value(), &Member::id)->device_writes;
}

class PinnedPool : public testing::Test {
 protected:
  Attachment attach(const AttachOptions& options = {}) {
    const auto note = [this](PieceEvent event, const Piece& piece) {
      EXPECT_TRUE(device.is_live(piece));
      (event == PieceEvent::pinned ? came : went).push_back(piece.keys.lkey);
    };
    return pool.attach(device.registrar(), writing, options, note).value();
  }

  RecordingDevice device;
  Pool pool = Pool::create({.size = 4_MiB, .max_size = 15_MiB, .piece_size = piece_size}).value();
  std::vector<std::uint32_t> came;
  std::vector<std::uint32_t> went;
};

TEST_F(PinnedPool, IsPinnedOnceInPiecesThatNoSmallerBlockStraddles) {
  {
    Attachment attachment = attach();
    EXPECT_EQ(device.pins, 2U);
    std::vector<PinnedBlock> blocks;
    for (std::size_t size = 1; auto pinned = attachment.allocate(size);
         size = size * 7 % 1500_KiB + 1) {
      ASSERT_TRUE(covers(pinned->piece, pinned->block.bytes()));
      ASSERT_EQ(pinned->piece.keys.lkey,
                attachment.piece(&pinned->block.bytes().back()).value().keys.lkey);
      blocks.push_back(std::move(*pinned));
    }
    const auto pieces = attachment.pieces().value();
    ASSERT_EQ(pieces.size(), 8U);
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      EXPECT_TRUE(is_same({pool.base() + index * piece_size, index < 7 ? piece_size : 1_MiB},
                          pieces[index]));
      EXPECT_EQ(pieces[index].access, writing);
    }
    EXPECT_EQ(device.pins, 8U);
    EXPECT_EQ(came.size(), 8U);
    EXPECT_TRUE(went.empty());
  }
  EXPECT_TRUE(std::ranges::is_permutation(came, went));
  EXPECT_TRUE(device.live().empty());
}

TEST_F(PinnedPool, APrivatePoolIsPinnedAndCachedAsASharedOneIs) {
  for (const Allocator allocator : {Allocator::heap, Allocator::pages}) {
    pool = Pool::create({.kind = PoolKind::process_private,
                         .size = 4_MiB,
                         .allocator = allocator,
                         .piece_size = piece_size})
               .value();
    Attachment attachment = attach();
    const PinnedBlock pinned = attachment.allocate(100).value();
    EXPECT_TRUE(covers(pinned.piece, pinned.block.bytes()) && device.is_live(pinned.piece));
    EXPECT_EQ(attachment.pieces().value().size(), 2U);
    EXPECT_EQ(pool.trim().value(), 0U);
    Cache cache = device.cache("monitor=off");
    const Piece first = use(cache, pinned.block.bytes());
    EXPECT_EQ(use(cache, pinned.block.bytes()).keys.lkey, first.keys.lkey);
  }
}

TEST_F(PinnedPool, ALazyOnePinsWhatIsAskedFor) {
  Attachment attachment = attach({.lazy = true});
  EXPECT_TRUE(attachment.pieces().value().empty());
  EXPECT_TRUE(is_same({pool.base() + piece_size, piece_size},
                      attachment.piece(pool.base() + 3_MiB).value()));
  EXPECT_EQ(attachment.pieces().value().size(), 1U);
  const PinnedBlock large = attachment.allocate(5_MiB).value();
  EXPECT_EQ(device.pins, 3U);
  EXPECT_FAILS(attachment.piece(pool.base() + pool.size()), invalid_argument, "not in the pool");
  EXPECT_FAILS(attachment.piece(nullptr), invalid_argument, "not in the pool");
}

TEST_F(PinnedPool, FollowsAnotherProcesssGrowth) {
  RecordingDevice background({.threads = Threads::any});
  Attachment asked = attach();
  const Attachment unasked = pool.attach(background.registrar(), Access::remote_read).value();
  ASSERT_TRUE(Child([&] { allocate(pool, 9_MiB); }).succeeds());
  EXPECT_TRUE(eventually([&] { return background.pins == 5; }));
  EXPECT_EQ(device.pins, 2U);
  EXPECT_TRUE(covers(asked.piece(pool.base() + 8_MiB).value(), {pool.base() + 8_MiB, piece_size}));
  EXPECT_EQ(asked.pieces().value().size(), 5U);
  EXPECT_EQ(came.size(), 5U);
  EXPECT_EQ(device.unpins + background.unpins, 0U);
  EXPECT_OK(pool.check());
}

TEST_F(PinnedPool, NoTrimTouchesItUntilTheLastRegistrarHasGone) {
  Pool other = join(pool);
  const RecordingDevice second;
  std::optional<Attachment> first = attach();
  std::optional<Attachment> last = pool.attach(second.registrar(), Access::local_read).value();
  EXPECT_TRUE(device_writes(pool));
  first.reset();
  EXPECT_FALSE(device_writes(pool));
  EXPECT_EQ(other.trim().value(), 0U);
  EXPECT_EQ(resident_pages(pool.base(), 4_MiB), 4_MiB / page);
  last.reset();
  EXPECT_EQ(other.trim().value(), 4_MiB);
  // What has been trimmed is committed again before it is pinned.
  device.before_pin = [](const Request& request) {
    return resident_pages(request.range.data(), request.range.size()) == request.range.size() / page
               ? 0
               : EFAULT;
  };
  first = attach();
}

TEST_F(PinnedPool, ADeadMembersBlocksAreQuarantinedIfItsDeviceWrote) {
  EXPECT_TRUE(Child([&] {
                Attachment attachment = attach();
                const PinnedBlock pinned = attachment.allocate(100).value();
                die();
              }).was_killed());
  EXPECT_EQ(pool.reclaim().value().quarantined_blocks, 1U);
}

TEST_F(PinnedPool, ARegistrarWithSmallerPiecesIsRefusedWithTheRemedy) {
  const RecordingDevice small({.max_piece = 1536_KiB});
  EXPECT_FAILS(pool.attach(small.registrar(), writing), invalid_argument, "piece_size=1048576");
  EXPECT_OK(make_pool(1_MiB).attach(small.registrar(), writing));
  EXPECT_FAILS(pool.attach(device.registrar(), std::bit_cast<Access>(32)), invalid_argument,
               "unknown bits");
}

TEST_F(PinnedPool, AFailedAttachLeavesNothing) {
  device.max_keys = 1;
  EXPECT_FAILS(pool.attach(device.registrar(), writing), out_of_memory, "cannot pin 4 MiB");
  EXPECT_TRUE(device.live().empty());
  EXPECT_FALSE(device_writes(pool));
  EXPECT_EQ(pool.trim().value(), 4_MiB);
}

TEST_F(PinnedPool, AnAllocationCanWaitForRoom) {
  Attachment attachment = attach({.lazy = true});
  Block all = pool.allocate(15_MiB).value();
  EXPECT_FAILS(attachment.allocate(1_MiB, 1ms), timed_out, "no room came");
  EXPECT_FAILS(attachment.allocate(16_MiB, forever), out_of_memory, "max_size");
  EXPECT_FAILS(attachment.allocate(1_MiB, forever, 0, Flags::bypass | Flags::persist),
               invalid_argument, "both");
  const std::jthread freeing([&] {
    std::this_thread::sleep_for(20ms);
    all = {};
  });
  const PinnedBlock pinned = attachment.allocate(1_MiB, forever, 0, Flags::bypass).value();
  EXPECT_TRUE(is_same(pinned.block.bytes(), pinned.piece) && device.is_live(pinned.piece));
}

TEST_F(PinnedPool, FlagsChooseTheKeys) {
  Attachment attachment = attach();
  const PinnedBlock plain = attachment.allocate(100, 0, Flags::persist).value();
  const PinnedBlock relaxed = attachment.allocate(100, 0, Flags::relaxed_ordering).value();
  EXPECT_EQ(plain.piece.flags, Flags::none);
  EXPECT_EQ(relaxed.piece.flags, Flags::relaxed_ordering);
  EXPECT_EQ(attachment.pieces().value().size(), 3U);
  PinnedBlock alone = attachment.allocate(page + 1, 0, Flags::bypass).value();
  const Piece own = alone.piece;
  EXPECT_TRUE(is_same({alone.block.data(), 2 * page}, own));
  EXPECT_GE(pool.block_size(alone.block.data()).value(), 2 * page);
  alone = {};
  EXPECT_FALSE(device.is_live(own));
  EXPECT_EQ(came.size(), 3U);

  Attachment loose = pool.attach(device.registrar(), writing, {.relaxed_ordering = true}).value();
  EXPECT_EQ(loose.piece(pool.base()).value().flags, Flags::relaxed_ordering);
  EXPECT_EQ(loose.piece(pool.base(), Flags::strong_ordering).value().flags, Flags::none);
  const RecordingDevice once({.overlap = false});
  EXPECT_FAILS(pool.attach(once.registrar(), writing).value().allocate(1, 0, Flags::bypass),
               unsupported, "twice");
}

TEST_F(PinnedPool, ReallocKeepsTheBytesAndOnFailureTheBlock) {
  {
    Attachment attachment = attach({.lazy = true});
    PinnedBlock pinned;
    ASSERT_OK(attachment.reallocate(pinned, 1000));
    stamp(pinned.block.bytes(), 7);
    for (const auto& [size, flags] :
         {std::pair{1001UL, Flags::none}, {1_MiB, Flags::bypass}, {1500_KiB, Flags::none}}) {
      ASSERT_OK(attachment.reallocate(pinned, size, flags));
      EXPECT_EQ(pinned.block.size(), size);
      EXPECT_TRUE(covers(pinned.piece, pinned.block.bytes()) && device.is_live(pinned.piece));
      EXPECT_EQ(static_cast<bool>(pinned.own), flags == Flags::bypass);
    }
    const std::byte* place = pinned.block.data();
    device.max_keys = device.live().size();
    EXPECT_FAILS(attachment.reallocate(pinned, 6_MiB), out_of_memory, "cannot pin");
    EXPECT_FAILS(attachment.reallocate(pinned, 1_GiB), out_of_memory, "");
    EXPECT_EQ(pinned.block.data(), place);
    EXPECT_TRUE(has_stamp(pinned.block.bytes().first(1000), 7));
  }
  EXPECT_TRUE(is_all_free(pool));
}

TEST_F(PinnedPool, ABlockThatShrinksBelowAPieceLiesInOne) {
  Attachment attachment = attach();
  const PinnedBlock first = attachment.allocate(1_MiB).value();
  PinnedBlock pinned = attachment.allocate(2500_KiB).value();
  ASSERT_OK(attachment.reallocate(pinned, 1500_KiB));
  EXPECT_TRUE(covers(pinned.piece, pinned.block.bytes()));
}

TEST_F(PinnedPool, AChildOfForkPinsForItself) {
  std::optional<Attachment> attachment = attach();
  const Piece parents = attachment->piece(pool.base()).value();
  EXPECT_TRUE(Child([&] {
                EXPECT_NE(attachment->piece(pool.base()).value().keys.lkey, parents.keys.lkey);
                attachment.reset();
                EXPECT_EQ(device.unpins, 1U);
                EXPECT_EQ(went.size(), 1U);
              }).succeeds());
  EXPECT_EQ(join(pool).trim().value(), 0U);
}

TEST_F(PinnedPool, ACachesEntryKeepsTrimAwayAndEndsWithThePool) {
  Cache cache = device.cache();
  Pool other = join(pool);
  allocate(pool, 1);
  const std::span range(pool.base() + 3_MiB, page);
  use(cache, range);
  EXPECT_FALSE(device_writes(pool));
  Registration held = cache.acquire(range, writing).value();
  const Piece piece = first_piece(held);
  EXPECT_TRUE(device_writes(pool));
  EXPECT_LE(other.trim().value(), 2_MiB);
  EXPECT_EQ(resident_pages(pool.base() + 1_MiB, 3_MiB), 2_MiB / page);
  EXPECT_FAILS(cache.acquire({pool.base() + 4_MiB - 1, 2}), invalid_argument,
               "beyond its pool's size");
  pool = make_pool(1_MiB);
  EXPECT_FAILS(cache.find(range), not_found, "");
  // The key still works.
  EXPECT_TRUE(std::ranges::any_of(other.members().value(), &Member::device_writes));
  EXPECT_TRUE(device.is_live(piece));
  held.release();
  EXPECT_FALSE(device.is_live(piece));
}

}  // namespace
}  // namespace test
