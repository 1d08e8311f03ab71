#include "faults/census.hpp"
#include "faults/trial.hpp"
#include "movers/ring.hpp"
#include "support/checkpoints.hpp"
#include "support/movers.hpp"

namespace test {
namespace {

// Small, since an ordinary user's processes share one memlock limit for io_uring.
constexpr std::size_t piece_size = 128_KiB;
const PoolOptions two_pieces{
    .size = piece_size, .max_size = 2 * piece_size, .piece_size = piece_size};

/// Whether a device would move the range's bytes through that piece.
using PinCheck = std::function<bool(const Piece&, Bytes)>;

/// A miss, a hit, a miss after the pages have changed, and an eviction.
Result<> use_cache(Trial& trial, const Registrar& registrar, Pool& pool, const Pages& pages,
                   const PinCheck& is_pinned) {
  auto cache = Cache::create(registrar, {.max_entries = 2});
  PINPOOL_TRY(cache);
  const auto use = [&](Bytes range) -> Result<> {
    const auto held = cache->acquire(range, writable);
    PINPOOL_TRY(held);
    trial.spare([&] { EXPECT_TRUE(is_pinned(first_piece(*held), range)); });
    return {};
  };
  PINPOOL_TRY(use(pages(0, 2)));
  PINPOOL_TRY(use(pages(0)));
  trial.spare([&] { pages.replace(0); });
  PINPOOL_TRY(use(pages(0)));
  PINPOOL_TRY(use(pages(3)));
  const auto block = pool.allocate(page);
  PINPOOL_TRY(block);
  PINPOOL_TRY(use(block->bytes()));
  PINPOOL_TRY(cache->descriptor());
  PINPOOL_TRY(cache->progress());
  return {};
}

Result<> use_attachment(Trial& trial, const Registrar& registrar, const PinCheck& is_pinned) {
  auto pool = Pool::create(two_pieces);
  PINPOOL_TRY(pool);
  auto attachment = pool->attach(registrar, writable);
  PINPOOL_TRY(attachment);
  std::vector<PinnedBlock> blocks;
  for (const auto& [size, flags] :
       {std::pair(piece_size, Flags::none), {page, Flags::none}, {page, Flags::bypass}}) {
    auto pinned = attachment->allocate(size, 0, flags);
    PINPOOL_TRY(pinned);
    trial.spare([&] { EXPECT_TRUE(is_pinned(pinned->piece, pinned->block.bytes().first(page))); });
    blocks.push_back(std::move(*pinned));
  }
  return {};
}

PinCheck on_record_of(const RecordingDevice& device) {
  return [&](const Piece& piece, Bytes) { return device.is_live(piece); };
}

PinCheck moved_by(cli::Ring& ring) {
  return [&](const Piece& piece, Bytes range) {
    static std::uint64_t seed = 0;
    stamp(range, ++seed);
    return std::ranges::equal(ring.read(piece.keys.lkey, range).value(), range);
  };
}

TEST(FailedCall, InACacheOnCallbacks) {
  fail_each_call([](Trial& trial) {
    const RecordingDevice device({.threads = Threads::any});
    Pool pool = make_pool(piece_size);
    const Pages pages(4);
    trial.run(
        [&] { return use_cache(trial, device.registrar(), pool, pages, on_record_of(device)); });
    EXPECT_TRUE(is_all_free(pool));
  });
}

TEST(FailedCall, InACacheOnIoUring) {
  SKIP_UNLESS_OPEN(cli::Ring::open());
  fail_each_call([](Trial& trial) {
    auto ring = cli::Ring::open().value();
    Pool pool = make_pool(piece_size);
    const Pages pages(4);
    trial.run([&]() -> Result<> {
      const auto registrar = Registrar::for_io_uring(ring.descriptor(), {.slots = 8});
      PINPOOL_TRY(registrar);
      return use_cache(trial, *registrar, pool, pages, moved_by(ring));
    });
    EXPECT_TRUE(is_all_free(pool));
  });
}

TEST(FailedCall, InAnAttachmentOnCallbacks) {
  fail_each_call([](Trial& trial) {
    const RecordingDevice device({.threads = Threads::any});
    trial.run([&] { return use_attachment(trial, device.registrar(), on_record_of(device)); });
  });
}

TEST(FailedCall, InAnAttachmentOnIoUring) {
  SKIP_UNLESS_OPEN(cli::Ring::open());
  fail_each_call([](Trial& trial) {
    auto ring = cli::Ring::open().value();
    const auto registrar = Registrar::for_io_uring(ring.descriptor(), {.slots = 8}).value();
    trial.run([&] { return use_attachment(trial, registrar, moved_by(ring)); });
  });
}

TEST(FailedCall, InAllocatingByHints) {
  SKIP_UNLESS_OPEN(cli::Ring::open());
  fail_each_call([](Trial& trial) {
    auto ring = cli::Ring::open().value();
    const auto registrar = Registrar::for_io_uring(ring.descriptor(), {.slots = 8}).value();
    Pool pool = Pool::create(two_pieces).value();
    const Attachment attachment = pool.attach(registrar, writable, {.lazy = true}).value();
    trial.run([&]() -> Result<> {
      const auto block = pinpool::allocate(piece_size + page, {.shareable = true});
      PINPOOL_TRY(block);
      const Bytes last = block->bytes().last(page);
      const auto piece = look_up(last.data(), registrar);
      PINPOOL_TRY(piece);
      trial.spare([&] { EXPECT_TRUE(moved_by(ring)(*piece, last)); });
      return {};
    });
    EXPECT_TRUE(is_all_free(pool));
  });
}

TEST(FailedCall, InACheckpoint) {
  SKIP_UNLESS_OPEN(cli::Ring::open());
  fail_each_call([](Trial& trial) {
    auto ring = cli::Ring::open().value();
    const auto registrar = Registrar::for_io_uring(ring.descriptor(), {.slots = 8}).value();
    Pool pool = make_pool(piece_size);
    Attachment attachment = pool.attach(registrar, writable).value();
    const Block block = pool.allocate(page).value();
    const Pages pages(1);
    Cache cache = Cache::create(registrar).value();
    use(cache, pages(0), writable, Flags::persist);
    trial.run([&]() -> Result<> {
      PINPOOL_TRY(checkpoint());
      trial.spare([] {
        EXPECT_EQ(count_fixed_buffers(::getpid()), 0U);
        EXPECT_EQ(count_descriptors_of("userfaultfd"), 0U);
      });
      PINPOOL_TRY(resume());
      trial.spare([&] {
        EXPECT_NE(count_fixed_buffers(::getpid()), 0U);
        EXPECT_TRUE(moved_by(ring)(attachment.piece(block.data()).value(), block.bytes()));
        EXPECT_TRUE(moved_by(ring)(use(cache, pages(0), writable, Flags::persist), pages(0)));
      });
      return {};
    });
  });
}

}  // namespace
}  // namespace test
