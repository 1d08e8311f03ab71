#pragma once

#include <bit>
#include <compare>
#include <set>

#include "core/range.hpp"

namespace pinpool::cache {

/// Finds the items whose ranges overlap another. They may overlap each other, and their `range()`
/// does not change while they are in here.
///
/// Items are ordered by the magnitude of their size, and then by their start. So within a magnitude
/// a search need go back only that far.
template <class T>
class RangeSet {
 public:
  void insert(T& item) { items_.insert(&item); }
  void erase(T& item) noexcept { items_.erase(&item); }

  /// In no useful order. `visit` must not change the set.
  template <class Visit>
  void for_each_overlapping(core::Range range, const Visit& visit) const {
    (void)find_overlapping(range, [&](T& item) {
      visit(item);
      return false;
    });
  }

  template <class Predicate>
  [[nodiscard]] T* find_overlapping(core::Range range, const Predicate& is_wanted) const {
    for (auto at = items_.begin(); at != items_.end();) {
      const unsigned magnitude = Key(*at).magnitude;
      const std::uintptr_t reach = std::min(range.begin, std::uintptr_t{1} << magnitude);
      const Key last(magnitude, range.end);
      for (at = items_.lower_bound(Key(magnitude, range.begin - reach));
           at != items_.end() && Key(*at) < last; ++at) {
        if ((*at)->range().overlaps(range) && is_wanted(**at)) return *at;
      }
      at = items_.lower_bound(Key(magnitude + 1, 0));
    }
    return nullptr;
  }

 private:
  struct Key {
    Key(unsigned size_bits, std::uintptr_t start) noexcept : magnitude(size_bits), begin(start) {}
    explicit Key(const T* item) noexcept
        : magnitude(static_cast<unsigned>(std::bit_width(item->range().size()))),
          begin(item->range().begin),
          identity(reinterpret_cast<std::uintptr_t>(item)) {}
    auto operator<=>(const Key&) const = default;

    unsigned magnitude;
    std::uintptr_t begin;
    std::uintptr_t identity = 0;
  };
  struct Order {
    using is_transparent = void;
    bool operator()(const auto& left, const auto& right) const noexcept {
      return Key(left) < Key(right);
    }
  };

  std::set<T*, Order> items_;
};

}  // namespace pinpool::cache
