#include "heap/free_runs.hpp"

namespace pinpool::heap {
namespace {

using core::bit_in_word;
using core::word_bits;

// The lock orders all that is read here.
template <class T>
T read(const std::atomic<T>& word) noexcept {
  return word.load(std::memory_order_relaxed);
}

constexpr std::size_t quick_runs_per_bin = 4;
constexpr std::size_t quick_runs = 16;
constexpr std::size_t unlimited = ~std::size_t{0};

}  // namespace

unsigned FreeRuns::bin_for(std::uint64_t pages) noexcept {
  const auto shift = static_cast<unsigned>(std::bit_width(pages >> 7U));
  return static_cast<unsigned>(shift * word_bits + (pages >> shift));
}

PageIndex FreeRuns::first_in(unsigned bin) const noexcept {
  const bool occupied = (read(header_.occupied_bins[bin / word_bits]) & bit_in_word(bin)) != 0;
  return occupied ? read(header_.bins[bin]) : no_page;
}

unsigned FreeRuns::next_occupied(unsigned bin) const noexcept {
  if (bin >= bin_count) return bin_count;
  unsigned word = bin / word_bits;
  if (const auto here = read(header_.occupied_bins[word]) >> (bin % word_bits); here != 0) {
    return bin + core::lowest_bit(here);
  }
  const std::uint64_t later = read(header_.occupied_bin_words) >> (word + 1);
  if (later == 0) return bin_count;
  word += 1 + core::lowest_bit(later);
  return static_cast<unsigned>(word * word_bits) +
         core::lowest_bit(read(header_.occupied_bins[word]));
}

std::uint64_t FreeRuns::place(std::uint64_t run, RunRequest request) const noexcept {
  const std::uint64_t first = core::round_up(run, request.alignment);
  return crosses_piece(first, request.pages) ? core::round_up(first, piece_pages_) : first;
}

std::optional<FreeRuns::Fit> FreeRuns::search(unsigned bin, RunRequest request, std::size_t per_bin,
                                              std::size_t in_all) const noexcept {
  for (bin = next_occupied(bin); bin < bin_count; bin = next_occupied(bin + 1)) {
    PageIndex run = read(header_.bins[bin]);
    for (std::size_t tried = 0; run != no_page && tried < per_bin; ++tried) {
      const std::uint64_t first = place(run, request);
      if (first + request.pages <= run + pages_of(read(pages_[run].tag))) {
        return Fit{run, static_cast<PageIndex>(first)};
      }
      if (--in_all == 0) return std::nullopt;
      run = read(pages_[run].next);
    }
  }
  return std::nullopt;
}

std::optional<FreeRuns::Fit> FreeRuns::find(RunRequest request) const noexcept {
  const unsigned bin = bin_for(request.pages);
  if (const auto fit = search(bin, request, quick_runs_per_bin, quick_runs)) return fit;
  // A run of this length fits wherever it starts.
  const std::uint64_t ample = 2 * (std::uint64_t{request.pages} + request.alignment);
  if (const auto fit = search(bin_for(ample) + 1, request, 1, 1)) return fit;
  return search(bin, request, unlimited, unlimited);
}

void FreeRuns::insert(PageIndex run, PageIndex pages) const noexcept {
  journal_.set(pages_[run].tag, make_tag(PageKind::free_head, pages));
  if (pages > 1) journal_.set(pages_[run + pages - 1].tag, make_tag(PageKind::free_tail, pages));

  const unsigned bin = bin_for(pages);
  const PageIndex next = first_in(bin);
  journal_.set(pages_[run].previous, no_page);
  journal_.set(pages_[run].next, next);
  journal_.set(header_.bins[bin], run);
  if (next != no_page) return journal_.set(pages_[next].previous, run);

  auto& bits = header_.occupied_bins[bin / word_bits];
  if (read(bits) == 0) {
    journal_.set(header_.occupied_bin_words,
                 read(header_.occupied_bin_words) | bit_in_word(bin / word_bits));
  }
  journal_.set(bits, read(bits) | bit_in_word(bin));
}

void FreeRuns::remove(PageIndex run, PageIndex pages) const noexcept {
  journal_.set(pages_[run].tag, Tag::interior);
  if (pages > 1) journal_.set(pages_[run + pages - 1].tag, Tag::interior);

  const unsigned bin = bin_for(pages);
  const PageIndex previous = read(pages_[run].previous);
  const PageIndex next = read(pages_[run].next);
  if (next != no_page) journal_.set(pages_[next].previous, previous);
  if (previous != no_page) return journal_.set(pages_[previous].next, next);
  if (next != no_page) return journal_.set(header_.bins[bin], next);

  auto& bits = header_.occupied_bins[bin / word_bits];
  journal_.set(bits, read(bits) & ~bit_in_word(bin));
  if (read(bits) == 0) {
    journal_.set(header_.occupied_bin_words,
                 read(header_.occupied_bin_words) & ~bit_in_word(bin / word_bits));
  }
}

void FreeRuns::carve(Fit fit, PageIndex pages) const noexcept {
  const PageIndex run_end = fit.run + length_at(fit.run);
  const PageIndex end = fit.first + pages;
  remove(fit.run, run_end - fit.run);
  if (fit.first > fit.run) insert(fit.run, fit.first - fit.run);
  if (run_end > end) insert(end, run_end - end);

  const PageIndex in_use = read(header_.in_use_pages) + pages;
  journal_.set(header_.in_use_pages, in_use);
  if (in_use > read(header_.high_water_pages)) journal_.set(header_.high_water_pages, in_use);
}

PageIndex FreeRuns::length_at(PageIndex page) const noexcept {
  if (page >= read(header_.size_pages)) return 0;
  const Tag tag = read(pages_[page].tag);
  return kind_of(tag) == PageKind::free_head ? pages_of(tag) : 0;
}

PageIndex FreeRuns::start_of_run_before(PageIndex page) const noexcept {
  if (page == 0) return page;
  const Tag tag = read(pages_[page - 1].tag);
  const bool is_free = kind_of(tag) == PageKind::free_tail || kind_of(tag) == PageKind::free_head;
  return is_free ? page - pages_of(tag) : page;
}

void FreeRuns::coalesce(PageIndex first, PageIndex end) const noexcept {
  const PageIndex start = start_of_run_before(first);
  const PageIndex after = length_at(end);
  if (start != first) remove(start, first - start);
  if (after != 0) remove(end, after);
  insert(start, end + after - start);
}

void FreeRuns::release(PageIndex first, PageIndex pages) const noexcept {
  coalesce(first, first + pages);
  journal_.set(header_.in_use_pages, read(header_.in_use_pages) - pages);
}

void FreeRuns::extend_to(PageIndex size) const noexcept {
  coalesce(read(header_.size_pages), size);
  journal_.commit_by(header_.size_pages, size);
}

std::uint64_t FreeRuns::size_needed_for(RunRequest request) const noexcept {
  return place(start_of_run_before(read(header_.size_pages)), request) + request.pages;
}

PageIndex FreeRuns::longest() const noexcept {
  const std::uint64_t words = read(header_.occupied_bin_words);
  if (words == 0) return 0;
  const auto word = static_cast<std::size_t>(std::bit_width(words) - 1);
  const auto bit = static_cast<std::size_t>(std::bit_width(read(header_.occupied_bins[word])) - 1);
  return length_at(read(header_.bins[word * word_bits + bit]));
}

}  // namespace pinpool::heap
