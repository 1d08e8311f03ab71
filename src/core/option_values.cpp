#include "core/option_values.hpp"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <limits>
#include <optional>

#include "core/error.hpp"

namespace pinpool::core {
namespace {

__extension__ using Wide = unsigned __int128;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// A decimal number, kept exact, and the word after it.
struct Quantity {
  Wide digits = 0;
  Wide divisor = 1;
  std::string unit;

  /// Rounded up. Any factor below 2^42 is safe.
  [[nodiscard]] Wide times(std::uint64_t factor) const {
    return (digits * factor + divisor - 1) / divisor;
  }
};

std::optional<Quantity> split_quantity(std::string_view text) {
  constexpr std::size_t max_length = 25;  // Below 2^84, which leaves room for the factor.
  text = trimmed(text);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  if (number.empty() || number == "." || number.size() > max_length ||
      std::ranges::count(number, '.') > 1) {
    return std::nullopt;
  }
  Quantity quantity{.unit = folded(text.substr(number.size()))};
  bool in_fraction = false;
  for (const char digit : number) {
    if (digit == '.') {
      in_fraction = true;
      continue;
    }
    quantity.digits = quantity.digits * 10 + static_cast<unsigned>(digit - '0');
    if (in_fraction) quantity.divisor *= 10;
  }
  return quantity;
}

std::optional<std::uint64_t> bytes_per(std::string_view unit) {
  if (is_one_of(unit, {"", "b", "byte", "bytes"})) return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  if (power == std::string_view::npos || !is_one_of(unit.substr(1), {"", "b", "i", "ib"})) {
    return std::nullopt;
  }
  return std::uint64_t{1} << (10 * (power + 1));
}

std::optional<Timeout> time_per(std::string_view unit) {
  using namespace std::chrono_literals;
  if (unit == "ns") return 1ns;
  if (is_one_of(unit, {"us", "µs", "μs", "usec"})) return 1us;
  if (is_one_of(unit, {"ms", "msec"})) return 1ms;
  if (is_one_of(unit, {"", "s", "sec", "secs", "second", "seconds"})) return 1s;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 1min;
  if (is_one_of(unit, {"h", "hour", "hours"})) return 1h;
  return std::nullopt;
}

Result<std::size_t> narrowed(Wide value) {
  if (value > std::numeric_limits<std::size_t>::max()) {
    return fail_literal(Status::invalid_argument, "it is too large for 64 bits");
  }
  return static_cast<std::size_t>(value);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string folded(std::string_view text) {
  std::string lower(trimmed(text));
  // Not tolower(), which follows the program's locale.
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

Result<std::size_t> parse_size(std::string_view text) {
  if (const auto quantity = split_quantity(text)) {
    const auto factor = bytes_per(quantity->unit);
    // "1.500" without a unit is more likely a thousands separator than half a byte.
    if (factor && (*factor > 1 || quantity->divisor == 1)) {
      return narrowed(quantity->times(*factor));
    }
  }
  return fail_literal(Status::invalid_argument, "expected a size such as 4096, 64M or 1.5 GiB");
}

Result<std::size_t> parse_position(std::string_view text) {
  const std::string word = folded(text);
  if (!word.starts_with("0x")) return parse_size(text);
  const std::string_view digits = std::string_view(word).substr(2);
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, 16);
  if (error == std::errc() && end == digits.end()) return number;
  return fail_literal(Status::invalid_argument, "expected up to 16 hexadecimal digits after 0x");
}

Result<std::size_t> parse_count(std::string_view text) {
  const auto quantity = split_quantity(text);
  if (!quantity || quantity->divisor != 1 || !quantity->unit.empty()) {
    return fail_literal(Status::invalid_argument, "expected a whole number");
  }
  return narrowed(quantity->digits);
}

Result<Timeout> parse_duration(std::string_view text) {
  if (is_one_of(folded(text), {"forever", "never", "inf", "infinite"})) return forever;
  if (const auto quantity = split_quantity(text)) {
    if (const auto unit = time_per(quantity->unit)) {
      const Wide count = quantity->times(static_cast<std::uint64_t>(unit->count()));
      return Timeout(static_cast<Timeout::rep>(std::min<Wide>(count, forever.count())));
    }
  }
  return fail_literal(Status::invalid_argument, "expected a time such as 250ms, 1.5s or forever");
}

Result<bool> parse_switch(std::string_view text) {
  const std::string word = folded(text);
  if (is_one_of(word, {"on", "true", "yes", "1"})) return true;
  if (is_one_of(word, {"off", "false", "no", "0"})) return false;
  return fail_literal(Status::invalid_argument, "expected on or off");
}

}  // namespace pinpool::core
