#pragma once

#include <optional>

#include "heap/tables.hpp"

namespace pinpool::heap {

struct RunRequest {
  PageIndex pages;
  PageIndex alignment = 1;  ///< in pages; a power of two
};

/// The free runs of pages: nearly best fit in constant time, and immediate coalescing.
/// The caller holds run_lock, and commits the journal through which every change here goes.
class FreeRuns {
 public:
  struct Fit {
    PageIndex run;
    PageIndex first;
  };

  explicit FreeRuns(const Tables& tables) noexcept
      : header_(*tables.header),
        journal_(header_.journal),
        pages_(tables.pages),
        piece_pages_(page_at(tables.geometry.piece_size)) {}

  [[nodiscard]] std::optional<Fit> find(RunRequest request) const noexcept;
  /// Takes pages out of a free run, and leaves their tags `interior`.
  void carve(Fit fit, PageIndex pages) const noexcept;
  /// Frees pages whose tags are all `interior`.
  void release(PageIndex first, PageIndex pages) const noexcept;
  /// Frees the pages from the heap's end to `size`, and commits.
  void extend_to(PageIndex size) const noexcept;

  /// The size from which the request would fit at the heap's end.
  [[nodiscard]] std::uint64_t size_needed_for(RunRequest request) const noexcept;
  /// Within the spread of one bin.
  [[nodiscard]] PageIndex longest() const noexcept;
  /// The length of the free run that starts at `page`, or 0.
  [[nodiscard]] PageIndex length_at(PageIndex page) const noexcept;
  /// No block that fits in one piece may lie in two.
  [[nodiscard]] bool crosses_piece(std::uint64_t first, PageIndex pages) const noexcept {
    return pages <= piece_pages_ && (first & (piece_pages_ - 1)) + pages > piece_pages_;
  }

  static unsigned bin_for(std::uint64_t pages) noexcept;
  [[nodiscard]] PageIndex first_in(unsigned bin) const noexcept;
  /// The first bin from `bin` on that is not empty, or bin_count.
  [[nodiscard]] unsigned next_occupied(unsigned bin) const noexcept;

 private:
  [[nodiscard]] std::uint64_t place(std::uint64_t run, RunRequest request) const noexcept;
  [[nodiscard]] std::optional<Fit> search(unsigned bin, RunRequest request, std::size_t per_bin,
                                          std::size_t in_all) const noexcept;
  /// The start of the free run that ends before `page`, or else `page`.
  [[nodiscard]] PageIndex start_of_run_before(PageIndex page) const noexcept;
  void coalesce(PageIndex first, PageIndex end) const noexcept;
  void insert(PageIndex run, PageIndex pages) const noexcept;
  void remove(PageIndex run, PageIndex pages) const noexcept;

  Header& header_;
  Journal& journal_;
  Page* pages_;
  PageIndex piece_pages_;
};

}  // namespace pinpool::heap
