#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace pinpool::core {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t word_bits = 64;

/// `step` is a power of two, and the result must fit.
template <std::unsigned_integral T>
constexpr T round_up(T value, std::type_identity_t<T> step) noexcept {
  return (value + step - 1) & ~(step - 1);
}

template <std::unsigned_integral T>
constexpr T round_down(T value, std::type_identity_t<T> step) noexcept {
  return value & ~(step - 1);
}

template <std::unsigned_integral T>
constexpr T divide_up(T value, std::type_identity_t<T> divisor) noexcept {
  return (value + divisor - 1) / divisor;
}

constexpr unsigned lowest_bit(std::uint64_t word) noexcept {
  return static_cast<unsigned>(std::countr_zero(word));
}

constexpr std::uint64_t bit_in_word(std::uint64_t index) noexcept {
  return std::uint64_t{1} << (index % word_bits);
}

using AtomicWord = std::atomic<std::uint64_t>;

/// Bits in memory that processes share. All operations are sequentially consistent.
class SharedBits {
 public:
  explicit SharedBits(AtomicWord* words) noexcept : words_(words) {}

  [[nodiscard]] bool test(std::uint64_t index) const noexcept {
    return (word(index).load() & bit_in_word(index)) != 0;
  }
  /// Tests the bit first, so that a cache line that many processes read is rarely written.
  [[gnu::always_inline]] void set(std::uint64_t index) const noexcept {
    if (!test(index)) word(index).fetch_or(bit_in_word(index));
  }
  void clear(std::uint64_t index) const noexcept {
    if (test(index)) word(index).fetch_and(~bit_in_word(index));
  }

  /// The first index in [from, end) whose bit is `value`, or else `end`.
  [[nodiscard]] std::uint64_t find(bool value, std::uint64_t from,
                                   std::uint64_t end) const noexcept {
    for (; from < end; from = round_down(from, word_bits) + word_bits) {
      const std::uint64_t bits = value ? word(from).load() : ~word(from).load();
      if (const std::uint64_t ahead = bits >> (from % word_bits); ahead != 0) {
        return std::min(from + lowest_bit(ahead), end);
      }
    }
    return end;
  }
  [[nodiscard]] bool any(std::uint64_t from, std::uint64_t end) const noexcept {
    return find(true, from, end) != end;
  }
  /// Visits the index of each set bit below `end`.
  template <class Visit>
  void for_each(std::uint64_t end, const Visit& visit) const {
    for (auto index = find(true, 0, end); index < end; index = find(true, index + 1, end))
      visit(index);
  }

 private:
  [[nodiscard]] AtomicWord& word(std::uint64_t index) const noexcept {
    return words_[index / word_bits];
  }

  AtomicWord* words_;
};

}  // namespace pinpool::core
