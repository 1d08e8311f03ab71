#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "os/draft.hpp"

namespace pinpool::cli {

/// Where received bytes go. A regular file appears under its name only at commit(), whole, and
/// until then an older one is untouched. Streams and devices are written as the bytes come.
class Output {
 public:
  /// "-" is standard output.
  explicit Output(const std::string& path);

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::string label_;
  os::Descriptor file_;  ///< of a stream or device
  std::optional<os::Draft> draft_;
};

/// Writes to standard output at once, and throws if that fails.
void print(std::string_view text);

}  // namespace pinpool::cli
