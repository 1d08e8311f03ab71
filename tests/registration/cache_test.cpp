// What a cache finds, registers, merges and refuses.

#include <gmock/gmock.h>

#include "support/registrar.hpp"

namespace test {
namespace {

constexpr Access local_write = Access::local_write;
constexpr Access remote_access = Access::remote_read;

class Caching : public testing::Test {
 protected:
  RecordingDevice device;
  Pages pages{256};
  Cache cache = device.cache();
};

TEST_F(Caching, RoundsToPagesAndHitsOnAnyPart) {
  const Piece piece = use(cache, {pages.at(1) + 100, 2 * page});
  EXPECT_TRUE(is_same(pages(1, 3), piece));
  for (const auto part : {pages(1, 3), pages(3), pages(1).first(1), pages(3).last(1)}) {
    EXPECT_EQ(use(cache, part).keys.lkey, piece.keys.lkey);
  }
  EXPECT_EQ(device.pins, 1U);
  use(cache, {pages.at(4) - 1, 2});
  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.hit, 4U);
  EXPECT_EQ(stats.valid, 4U);
  EXPECT_EQ(stats.miss, 2U);
  EXPECT_EQ(stats.uncached, 0U);
  EXPECT_EQ(stats.bytes_pinned, device.bytes_pinned);
  EXPECT_EQ(cache.fallback(), "");
}

TEST_F(Caching, TooFewRightsRegisterAgainWithTheUnion) {
  const Piece first = use(cache, pages(0, 4), remote_access);
  const Piece second = use(cache, pages(0, 4), local_write);
  EXPECT_EQ(second.access, remote_access | local_write);
  EXPECT_FALSE(device.is_live(first));
  for (const Access fewer : {Access::local_read, remote_access, local_write}) {
    EXPECT_EQ(use(cache, pages(1), fewer).keys.lkey, second.keys.lkey);
  }
}

TEST_F(Caching, RemoteRightsNeverSpread) {
  const Piece wide = use(cache, pages(0, 4), local_write);
  const Piece narrow = use(cache, pages(1, 2), Access::remote_write);
  EXPECT_TRUE(is_same(pages(1, 2), narrow));
  EXPECT_EQ(use(cache, pages(1, 3), local_write).keys.lkey, wide.keys.lkey);
  EXPECT_EQ(use(cache, pages(0, 6), local_write).access, local_write);
  EXPECT_TRUE(device.is_live(narrow));
  EXPECT_TRUE(is_same(pages(2, 2), use(cache, pages(2, 2), remote_access)));
  EXPECT_EQ(use(cache, pages(2), Access::remote_write).keys.lkey, narrow.keys.lkey);
}

TEST_F(Caching, OrderingMustMatch) {
  const Piece strong = use(cache, pages(0));
  const Piece relaxed = use(cache, pages(0), Access::local_read, Flags::relaxed_ordering);
  EXPECT_EQ(strong.flags, Flags::none);
  EXPECT_EQ(relaxed.flags, Flags::relaxed_ordering);
  EXPECT_EQ(use(cache, pages(0)).keys.lkey, strong.keys.lkey);
  EXPECT_EQ(use(cache, pages(0), Access::local_read, Flags::strong_ordering).keys.lkey,
            strong.keys.lkey);
  EXPECT_EQ(use(cache, pages(0), Access::local_read, Flags::relaxed_ordering).keys.lkey,
            relaxed.keys.lkey);
}

TEST_F(Caching, OverlapsMergeAndAHeldOneStaysPinned) {
  Registration held = cache.acquire(pages(0, 4)).value();
  use(cache, pages(6, 4));
  EXPECT_TRUE(is_same(pages(0, 10), use(cache, pages(3, 4))));
  EXPECT_EQ(device.live().size(), 2U);
  EXPECT_TRUE(device.is_live(first_piece(held)));
  held.release();
  EXPECT_EQ(device.live().size(), 1U);
}

TEST_F(Caching, AFailedMergeIsTriedUnmerged) {
  const Piece first = use(cache, pages(0, 4));
  for (const int error : {EFAULT, ENOMEM}) {
    device.before_pin = [error](const Request& request) {
      return request.range.size() > 4 * page ? error : 0;
    };
    EXPECT_TRUE(is_same(pages(2, 4), use(cache, pages(2, 4))));
    EXPECT_TRUE(device.is_live(first));
    ASSERT_OK(cache.invalidate(pages(5)));
  }
}

TEST_F(Caching, AMergeIsDroppedIfANeighbourChangesMeanwhile) {
  use(cache, pages(0, 4), remote_access);
  device.before_pin = [&](const Request& request) {
    if (request.range.size() > 4 * page) pages.replace(0);
    return 0;
  };
  EXPECT_TRUE(is_same(pages(2, 4), use(cache, pages(2, 4), remote_access)));
  EXPECT_EQ(device.live().size(), 1U);
}

TEST_F(Caching, MergingIsNotQuadratic) {
  constexpr std::size_t count = 4096;
  const Pages many(count + 1);
  for (const bool upwards : {true, false}) {
    device.bytes_ever_pinned = 0;
    for (std::size_t step = 0; step < count; ++step)
      use(cache, many(upwards ? step : count - 1 - step, 2));
    EXPECT_LT(device.bytes_ever_pinned / page, count * 30);
    EXPECT_LT(device.live().size(), 20U);
    ASSERT_OK(cache.flush());
  }
}

TEST_F(Caching, FindNeverRegisters) {
  EXPECT_FAILS(cache.find(pages(0)), not_found, "no valid entry");
  const Piece piece = use(cache, pages(0, 2));
  use(cache, pages(4), local_write);
  use(cache, pages(8));
  EXPECT_EQ(first_piece(cache.find(pages(1)).value()).keys.lkey, piece.keys.lkey);
  EXPECT_FAILS(cache.find(pages(1, 2)), not_found, "");
  EXPECT_FAILS(cache.find(pages(1), local_write), not_found, "");
  const auto overlapping = cache.find_overlapping(pages(1, 7)).value();
  ASSERT_EQ(overlapping.size(), 2U);
  EXPECT_EQ(overlapping[0].bytes().data(), pages.at(0));
  EXPECT_EQ(overlapping[1].bytes().data(), pages.at(4));
  pages.replace(8);
  EXPECT_FAILS(cache.find(pages(8)), not_found, "");
  EXPECT_TRUE(cache.find_overlapping(pages(8)).value().empty());
  EXPECT_EQ(device.pins, 3U);
  EXPECT_EQ(cache.stats().found, 2U);
  EXPECT_EQ(cache.stats().notfound, 5U);
  EXPECT_EQ(cache.stats().hit, 0U);
}

TEST_F(Caching, AnInvalidEntryIsHiddenAndGoesAtItsLastRelease) {
  Registration missed = cache.acquire(pages(0, 2)).value();
  Registration hit = cache.acquire(pages(0)).value();
  const Piece old = first_piece(hit);
  ASSERT_OK(cache.invalidate(pages(1).first(1)));
  EXPECT_NE(use(cache, pages(0)).keys.lkey, old.keys.lkey);
  missed.release();
  Registration retained = hit.retain();
  hit.release();
  EXPECT_TRUE(device.is_live(old));
  retained.release();
  EXPECT_FALSE(device.is_live(old));
  EXPECT_EQ(cache.stats().invalidated, 1U);
}

TEST_F(Caching, DeregisterLeavesOtherHoldersTheirPin) {
  Registration first = cache.acquire(pages(0)).value();
  Registration second = cache.acquire(pages(0)).value();
  first.deregister();
  EXPECT_FALSE(first);
  EXPECT_FAILS(cache.find(pages(0)), not_found, "");
  EXPECT_EQ(device.unpins, 0U);
  second.deregister();
  EXPECT_EQ(device.unpins, 1U);
}

TEST_F(Caching, AThreadCanHoldMoreThanItHasSlots) {
  const Piece piece = use(cache, pages(0));
  std::vector<Registration> held;
  while (held.size() < 1000) held.push_back(cache.acquire(pages(0)).value());
  ASSERT_OK(cache.invalidate(pages(0)));
  for (Registration& registration : held) {
    ASSERT_TRUE(device.is_live(piece));
    registration.release();
  }
  EXPECT_FALSE(device.is_live(piece));
}

TEST_F(Caching, BypassNeitherFindsNorIsFound) {
  const Piece cached = use(cache, pages(0));
  const Registration own = cache.acquire(pages(0, 2), local_write, Flags::bypass).value();
  EXPECT_FAILS(cache.find(pages(1)), not_found, "");
  const Piece once = use(cache, pages(0), Access::local_read, Flags::bypass);
  EXPECT_NE(once.keys.lkey, cached.keys.lkey);
  EXPECT_FALSE(device.is_live(once));
  EXPECT_EQ(cache.stats().uncached, 2U);
  EXPECT_EQ(cache.stats().hit + cache.stats().miss, 1U);
  EXPECT_EQ(cache.fallback(), "");
}

TEST_F(Caching, WithoutLeavePinnedAnEntryIsSharedOnlyWhileHeld) {
  Cache brief = device.cache("leave_pinned=off");
  Registration first = brief.acquire(pages(0, 2)).value();
  Registration second = brief.acquire(pages(1)).value();
  EXPECT_EQ(device.pins, 1U);
  first.release();
  EXPECT_OK(brief.find(pages(0)));
  second.release();
  EXPECT_EQ(device.unpins, 1U);
  EXPECT_FAILS(brief.find(pages(0)), not_found, "");
  EXPECT_TRUE(device.is_live(use(brief, pages(0), local_write, Flags::persist)));
}

TEST_F(Caching, ABatchIsAllOrNone) {
  std::vector<Request> requests{{pages(0)}, {pages(2), local_write, Flags::bypass}, {pages(0)}};
  std::vector<Registration> registrations(3);
  ASSERT_OK(cache.acquire(requests, registrations));
  EXPECT_EQ(first_piece(registrations[0]).keys.lkey, first_piece(registrations[2]).keys.lkey);
  EXPECT_EQ(first_piece(registrations[1]).access, local_write);
  registrations = std::vector<Registration>(3);
  requests[2].range = {};
  EXPECT_FAILS(cache.acquire(requests, registrations), invalid_argument, "request 2 of the batch");
  EXPECT_FALSE(registrations[0] || registrations[1]);
  EXPECT_FAILS(cache.acquire(requests, {}), invalid_argument, "as many");
  EXPECT_TRUE(cache.flush().value().empty());
}

TEST_F(Caching, BadInputNamesItsCauseAndChangesNothing) {
  const Piece piece = use(cache, pages(0));
  ASSERT_EQ(::munmap(pages.at(4), page), 0);
  ASSERT_EQ(::mprotect(pages.at(8), page, PROT_READ), 0);
  ASSERT_EQ(::mprotect(pages.at(12), page, PROT_NONE), 0);
  for (const char* options : {"", "monitor=off", "monitor=manual"}) {
    Cache other = device.cache(options);
    for (Cache* each : {&cache, &other}) {
      EXPECT_FAILS(each->acquire({static_cast<std::byte*>(nullptr), page}), invalid_argument,
                   "null");
      EXPECT_FAILS(each->acquire(pages(0, 0)), invalid_argument, "empty");
      EXPECT_FAILS(each->acquire({pages.at(0), SIZE_MAX - page}), invalid_argument, "wraps");
      EXPECT_FAILS(each->acquire({pages.at(0), SIZE_MAX / 2}), invalid_argument, "not mapped");
      EXPECT_FAILS(each->acquire(pages(0, 6)), invalid_argument, "is not mapped");
      EXPECT_FAILS(each->acquire(pages(7, 2), local_write), invalid_argument, "read-only");
      EXPECT_FAILS(each->acquire(pages(8), Access::remote_atomic), invalid_argument, "read-only");
    }
  }
  EXPECT_FAILS(cache.acquire(pages(12)), invalid_argument, "without any access");
  EXPECT_FAILS(cache.acquire(pages(0), std::bit_cast<Access>(16)), invalid_argument,
               "unknown bits");
  EXPECT_FAILS(cache.acquire(pages(0), local_write, std::bit_cast<Flags>(1 << 25)),
               invalid_argument, "unknown bits");
  EXPECT_FAILS(cache.acquire(pages(0), local_write, Flags::bypass | Flags::persist),
               invalid_argument, "both");
  EXPECT_FAILS(cache.invalidate(pages(0, 0)), invalid_argument, "empty");
  EXPECT_FAILS(cache.acquire(pages(0)).value().piece(pages.at(1)), invalid_argument, "outside");
  EXPECT_FAILS(Registration().piece(pages.at(0)), invalid_argument, "empty");
  EXPECT_EQ(device.pins, 1U);
  EXPECT_TRUE(device.is_live(piece));
  EXPECT_EQ(cache.stats().miss, 1U);
  use(cache, pages(6, 2), local_write);
  EXPECT_EQ(use(cache, pages(7, 2)).access, Access::local_read);
}

TEST_F(Caching, BadOptionsAreRefused) {
  EXPECT_FAILS(CacheOptions::parse("monitor=sometimes"), invalid_argument, "auto, off or manual");
  EXPECT_FAILS(CacheOptions::parse("validation=no"), invalid_argument, "strict or relaxed");
  EXPECT_FAILS(RegistrarOptions::parse("threads=2"), invalid_argument, "caller or any");
  EXPECT_FAILS(Cache::create(device.registrar(), {.max_entries = 0}), invalid_argument,
               "max_entries");
  EXPECT_FAILS(Cache::create(device.registrar(), {.max_bytes = 100}), invalid_argument,
               "max_bytes");
  EXPECT_FAILS(Registrar::from_callbacks({}, {}), invalid_argument, "function");
  EXPECT_FAILS(Registrar::from_callbacks([](const Request&, Keys&) { return 0; },
                                         [](const Piece&) { return 0; }, {.max_piece = 100}),
               invalid_argument, "at least a page");
}

TEST_F(Caching, PrintsItsCountersAtCloseIfAsked) {
  testing::internal::CaptureStderr();
  for (const char* options : {"", "print_stats=on"}) {
    Cache other = device.cache(options);
    for (int round = 0; round < 3; ++round) use(other, pages(0));
  }
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::MatchesRegex("pinpool: cache: hit=2 valid=2 invalid=0 miss=1 evicted=0 [^\n]*\n"));
}

TEST_F(Caching, ARegistrationMayOutliveItsCache) {
  Registration missed;
  Registration hit;
  {
    Cache other = device.cache();
    use(other, pages(4));
    missed = other.acquire(pages(0)).value();
    hit = other.acquire(pages(0)).value();
  }
  EXPECT_EQ(device.live().size(), 1U);
  missed.release();
  EXPECT_TRUE(device.is_live(first_piece(hit)));
  hit.release();
  EXPECT_TRUE(device.live().empty());
}

TEST(Pieces, ALongRangeIsSplitAndAShortOneLiesInOne) {
  const RecordingDevice device({.max_piece = 4 * page});
  const Pages pages(16);
  Cache cache = device.cache();
  const Registration whole = cache.acquire(pages(1, 10)).value();
  const auto pieces = whole.pieces().value();
  ASSERT_EQ(pieces.size(), 3U);
  EXPECT_TRUE(is_same(pages(1, 4), pieces[0]) && is_same(pages(5, 4), pieces[1]) &&
              is_same(pages(9, 2), pieces[2]));
  EXPECT_EQ(whole.piece(pages.at(9) - 1).value().keys.lkey, pieces[1].keys.lkey);
  EXPECT_EQ(use(cache, pages(5, 4)).keys.lkey, pieces[1].keys.lkey);
  EXPECT_EQ(use(cache, pages(3, 5)).keys.lkey, pieces[0].keys.lkey);
  EXPECT_EQ(device.pins, 3U);
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(is_same(pages(4, 2), use(cache, pages(4, 2))));
  EXPECT_EQ(device.pins, 4U);
}

TEST(Pieces, OneThatFailsUndoesTheOthersUnannounced) {
  RecordingDevice device({.max_piece = page});
  const Pages pages(4);
  int notices = 0;
  Cache cache = device.cache("", [&](PieceEvent, const Piece&) { ++notices; });
  device.before_pin = [&](const Request& request) {
    return request.range.data() == pages.at(2) ? -EIO : 0;
  };
  const auto refused = cache.acquire(pages.all());
  EXPECT_FAILS(refused, system_error, "Input/output error");
  EXPECT_EQ(refused.error().system_errno(), EIO);
  EXPECT_EQ(device.unpins, 2U);
  EXPECT_EQ(notices, 0);
  EXPECT_EQ(cache.stats().bytes_pinned, 0U);
}

TEST(NoOverlap, OnlyTheGapsArePinned) {
  const RecordingDevice device({.overlap = false});
  const Pages pages(16);
  Cache cache = device.cache();
  const Registration held = cache.acquire(pages(2, 2)).value();
  use(cache, pages(6, 4));
  for (const Flags flags : {Flags::bypass, Flags::none, Flags::none}) {
    const auto pieces =
        cache.acquire(pages(0, 8), Access::local_read, flags).value().pieces().value();
    ASSERT_EQ(pieces.size(), 4U);
    EXPECT_TRUE(is_same(pages(0, 2), pieces[0]) && is_same(pages(4, 2), pieces[2]));
    EXPECT_EQ(pieces[1].keys.lkey, first_piece(held).keys.lkey);
  }
  EXPECT_EQ(device.pins, 6U);
  EXPECT_EQ(cache.stats().bytes_pinned, 10 * page);
}

TEST(NoOverlap, APinThatIsInTheWayGoesIfItIsIdle) {
  const RecordingDevice device({.overlap = false});
  const Pages pages(4);
  Cache cache = device.cache();
  Registration held = cache.acquire(pages(0, 2), remote_access).value();
  EXPECT_FAILS(cache.acquire(pages(1), local_write), busy, "other rights");
  held.release();
  held = cache.acquire(pages(0, 2), local_write).value();
  const Piece old = first_piece(held);
  EXPECT_EQ(old.access, remote_access | local_write);
  pages.replace(0);
  EXPECT_FAILS(cache.acquire(pages(0)), busy, "stale");
  held.release();
  EXPECT_NE(use(cache, pages(0)).keys.lkey, old.keys.lkey);
}

}  // namespace
}  // namespace test
