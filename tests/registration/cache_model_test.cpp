#include <rapidcheck.h>

#include <list>
#include <random>

#include "cache/range_cache/page_index.hpp"
#include "cache/range_set.hpp"
#include "support/registrar.hpp"

namespace test {
namespace {

using Step = std::array<std::uint32_t, 3>;

std::vector<Step> some_steps() {
  const auto number = rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0U, 1U << 30U));
  return *rc::gen::container<std::vector<Step>>(rc::gen::container<Step>(number));
}

template <class Property>
bool holds(const Property& property) {
  // Set RC_PARAMS to try other seeds.
  ::setenv("RC_PARAMS", "seed=1 max_success=60 max_size=400", 0);
  return rc::check(property);
}

/// Some element, or the end if there is none.
template <class T>
auto pick(std::list<T>& list, std::uint32_t number) {
  return std::next(list.begin(), static_cast<std::ptrdiff_t>(number % std::max(list.size(), 1UL)));
}

constexpr std::size_t page_count = 48;
constexpr unsigned remote_rights = 14;

/// A cache on a device that fails at random, beside what is known of each page.
class Modelled {
 public:
  Modelled(const char* registrar, const char* cache)
      : traits_(RegistrarOptions::parse(registrar).value()),
        options_(CacheOptions::parse(cache).value()),
        device_(traits_),
        cache_(device_.cache(cache)) {
    device_.before_pin = [this](const Request&) { return draw_fault({ENOMEM, EAGAIN, EIO}); };
    device_.before_unpin = [this](const Piece&) { return draw_fault({EBUSY, EIO, EIO}); };
  }
  Modelled(const Modelled&) = delete;
  Modelled& operator=(const Modelled&) = delete;
  ~Modelled() { is_faulty_ = false; }

  void apply(std::uint32_t operation, std::uint32_t where, std::uint32_t how) {
    const std::size_t first = where % page_count;
    const std::size_t count =
        std::min<std::size_t>(1 + where / 64 % (how % 5 == 0 ? 12 : 3), page_count - first);
    constexpr std::array all_flags{Flags::bypass, Flags::persist, Flags::relaxed_ordering};
    const Flags flags = how / 16 % 12 < 3 ? all_flags.at(how / 16 % 12) : Flags::none;
    const auto some_held = pick(held_, where);
    has_failed_ = false;
    switch (operation % 16) {
      case 0:
        RC_ASSERT(cache_.invalidate(pages_(first, count)).has_value());
        note_change(first, count);
        break;
      case 1:
        pages_.replace(first, count);
        if (options_.monitor == Monitor::manual) cache_.invalidate(pages_(first, count)).value();
        note_change(first, count);
        break;
      case 2:
        if (some_held != held_.end()) held_.push_back(some_held->retain());
        break;
      case 3:
        if (some_held != held_.end()) some_held->deregister();
        [[fallthrough]];
      case 4:
      case 5:
      case 6:
      case 7:
        if (some_held != held_.end()) held_.erase(some_held);
        break;
      case 8:
        if (how % 4 == 0) flush();
        break;
      case 9:
        find(first, count, Access{how % 16});
        break;
      default:
        acquire(first, count, Access{how / 256 % 3 == 0 ? how % 16 : how % 2}, flags,
                operation % 16 < 13);
    }
    check_books();
  }

  void finish() {
    is_faulty_ = false;
    held_.clear();
    RC_ASSERT(cache_.flush().value().empty());
    RC_ASSERT(device_.live().empty());
  }

 private:
  struct Page {
    std::size_t pins_before_change = 0;
    unsigned rights_asked = 0;
  };

  int draw_fault(std::array<int, 3> errors) {
    if (!is_faulty_ || random_() % 12 != 0) return 0;
    has_failed_ = true;
    return errors.at(random_() % errors.size());
  }

  void note_change(std::size_t first, std::size_t count) {
    for (Page& each : std::span(known_).subspan(first, count)) each = {device_.pins, 0};
  }

  void check_registration(const Registration& held, std::size_t first, std::size_t count,
                          Access access, Flags flags) {
    for (std::size_t index = first; index < first + count; ++index) {
      const Piece piece = held.piece(pages_.at(index)).value();
      RC_ASSERT(piece.base <= pages_.at(index) && pages_.at(index) < piece.base + piece.length);
      RC_ASSERT(piece.keys.lkey > known_.at(index).pins_before_change);
      RC_ASSERT(device_.is_live(piece) && has(piece.access, access));
      RC_ASSERT(has(piece.flags, Flags::relaxed_ordering) == has(flags, Flags::relaxed_ordering));
      if (traits_.overlap != false && count * page <= traits_.max_piece.value_or(SIZE_MAX)) {
        RC_ASSERT(piece.keys.lkey == held.piece(pages_.at(first)).value().keys.lkey);
      }
    }
  }

  void acquire(std::size_t first, std::size_t count, Access access, Flags flags, bool keeps) {
    for (Page& each : std::span(known_).subspan(first, count))
      each.rights_asked |= static_cast<unsigned>(access);
    const std::size_t pins = device_.pins;
    auto held = cache_.acquire(pages_(first, count), access, flags);
    for (const Piece& piece : device_.live()) {
      for (std::byte* at = piece.base; piece.keys.lkey > pins && at < piece.base + piece.length;
           at += page) {
        const unsigned asked =
            known_.at(static_cast<std::size_t>(at - pages_.at(0)) / page).rights_asked;
        RC_ASSERT((static_cast<unsigned>(piece.access) & remote_rights & ~asked) == 0U);
      }
    }
    if (!held) {
      const bool is_limited = options_.max_bytes || options_.max_entries;
      RC_ASSERT(has_failed_ || (is_limited && held.status() == Status::limit_reached) ||
                (traits_.overlap == false && held.status() == Status::busy));
      return;
    }
    check_registration(*held, first, count, access, flags);
    if (flags != Flags::bypass) {
      const std::size_t pins_now = device_.pins;
      check_registration(cache_.acquire(pages_(first, count), access, flags).value(), first, count,
                         access, flags);
      RC_ASSERT(device_.pins == pins_now);
    }
    if (keeps) held_.push_back(std::move(*held));
  }

  void find(std::size_t first, std::size_t count, Access access) {
    const std::size_t pins = device_.pins;
    const auto found = cache_.find(pages_(first, count), access);
    if (found) check_registration(*found, first, count, access, Flags::none);
    const auto overlapping = cache_.find_overlapping(pages_(first, count)).value();
    RC_ASSERT(!found || !overlapping.empty());
    RC_ASSERT(device_.pins == pins);
  }

  void flush() {
    const auto leftovers = cache_.flush().value();
    RC_ASSERT(leftovers.size() == device_.live().size());
    for (const Leftover& left : leftovers) {
      const auto has_it = [&](const Registration& held) {
        const auto piece = held.piece(left.piece.base);
        return piece && piece->keys.lkey == left.piece.keys.lkey;
      };
      RC_ASSERT(std::ranges::any_of(held_, has_it) == (left.unpin_errno == 0));
    }
  }

  void check_books() {
    for (const Registration& held : held_) {
      for (const Piece& piece : held.pieces().value()) RC_ASSERT(device_.is_live(piece));
    }
    const CacheStats stats = cache_.stats();
    RC_ASSERT(stats.bytes_pinned == device_.bytes_pinned.load());
    RC_ASSERT(device_.most_bytes_pinned <= options_.max_bytes.value_or(SIZE_MAX));
    RC_ASSERT(stats.entries <= options_.max_entries.value_or(SIZE_MAX));
  }

  RegistrarOptions traits_;
  CacheOptions options_;
  std::mt19937 random_{1};
  bool is_faulty_ = true;
  bool has_failed_ = false;
  std::array<Page, page_count> known_{};
  RecordingDevice device_;
  Pages pages_{page_count};
  Cache cache_;
  std::list<Registration> held_;
};

class CacheModel : public testing::TestWithParam<std::tuple<const char*, const char*>> {};
INSTANTIATE_TEST_SUITE_P(
    , CacheModel,
    testing::Combine(testing::Values("", "max_piece=16KiB", "overlap=no,max_piece=32KiB"),
                     testing::Values("", "max_entries=12,validation=relaxed",
                                     "max_bytes=160KiB,monitor=manual", "leave_pinned=off")));

TEST_P(CacheModel, OperationSequencesMatch) {
  if (page > 16_KiB) GTEST_SKIP() << "the pieces here are smaller than a page";
  EXPECT_TRUE(holds([] {
    const std::vector<Step> steps = some_steps();
    Modelled model(std::get<0>(GetParam()), std::get<1>(GetParam()));
    for (const auto& [operation, where, how] : steps) model.apply(operation, where, how);
    model.finish();
  }));
}

// A wrong answer from the index would only cost a lock, so the test above would not notice it.
TEST(CacheIndex, LeadsToTheEntryThatReachesFurthest) {
  EXPECT_TRUE(holds([] {
    const auto index = std::make_unique<cache::PageIndex>();
    cache::RangeSet<cache::Entry> set;
    std::list<cache::Entry> entries;
    for (const auto& [operation, where, how] : some_steps()) {
      const std::uintptr_t scale = std::uintptr_t{4096} << (how % 5 * 7);
      const std::uintptr_t begin =
          (where % 4 * (std::uintptr_t{1} << 45U)) + where / 4 % 70 * scale + how / 8 % 3 * 4096;
      const core::Range range{begin,
                              begin + (operation % 4 == 0 ? scale : 4096) * (1 + how / 32 % 5)};
      if (operation % 3 != 0 || entries.empty()) {
        cache::Entry& entry = entries.emplace_back();
        entry.begin = range.begin;
        entry.end = range.end;
        set.insert(entry);
        index->add(0, entry);
      } else {
        const auto gone = pick(entries, where);
        set.erase(*gone);
        index->remove(0, *gone);
        set.for_each_overlapping(gone->range(), [&](cache::Entry& other) { index->add(0, other); });
        entries.erase(gone);
      }

      std::ptrdiff_t overlapping = 0;
      set.for_each_overlapping(range, [&](cache::Entry&) { ++overlapping; });
      RC_ASSERT(overlapping == std::ranges::count_if(entries, [&](const auto& each) {
                  return each.range().overlaps(range);
                }));
      if (entries.empty()) continue;
      const core::Range some = pick(entries, how)->range();
      for (const std::uintptr_t address :
           {range.begin, range.end - 1, some.begin, some.end - 1, some.end}) {
        std::uintptr_t furthest = 0;
        for (const cache::Entry& each : entries) {
          if (each.range().contains({address, address + 1}))
            furthest = std::max(furthest, each.range().end);
        }
        const cache::Entry* found = index->find(0, address);
        if (furthest != 0)
          RC_ASSERT(found != nullptr && found->begin <= address && found->end == furthest);
      }
    }
    for (const cache::Entry& entry : entries) index->remove(0, entry);
    RC_ASSERT(index->kinds_serving(0) == 0U && index->find_likeliest(0, 0) == nullptr);
  }));
}

}  // namespace
}  // namespace test
