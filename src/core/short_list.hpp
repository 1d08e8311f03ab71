#pragma once

#include <string>

#include "core/range.hpp"
#include "core/text.hpp"

namespace pinpool::core {

/// For a message: names the first few of any number of things.
class ShortList {
 public:
  void add(std::string_view what) {
    if (++count_ > most_named) return;
    if (count_ > 1) text_ += "; ";
    text_ += what;
  }
  /// "<what> of 4 KiB at 0x1000<where>".
  void add(std::string_view what, Range range, std::string_view where = {}) {
    add(core::format("{} of {} at {:#x}{}", what, size_text(range.size()), range.begin, where));
  }

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }
  [[nodiscard]] std::string text() const {
    if (count_ <= most_named) return text_;
    return core::format("{}; and {} more", text_, count_ - most_named);
  }

 private:
  static constexpr std::size_t most_named = 8;

  std::string text_;
  std::size_t count_ = 0;
};

}  // namespace pinpool::core
