#pragma once

#include <sys/types.h>

#include <filesystem>

#include "os/descriptor.hpp"

namespace pinpool::os {

/// A new regular file that takes its name only at commit(), in one step. Until then an older file
/// of that name is untouched.
class Draft {
 public:
  enum class Sync { no, yes };

  /// Follows symbolic links. `path` leads to nothing, or to a regular file that the caller may
  /// write; the draft takes its mode and, where allowed, its owner and group. Else it has `mode`.
  static SysResult<Draft> replacing(const std::filesystem::path& path, mode_t mode);
  Draft(Draft&& other) noexcept
      : file_(std::move(other.file_)),
        target_(std::move(other.target_)),
        own_name_(std::exchange(other.own_name_, {})) {}
  Draft& operator=(Draft&&) = delete;
  ~Draft();

  [[nodiscard]] int descriptor() const noexcept { return file_.get(); }
  /// With Sync::yes, a power failure leaves either file whole, and after the return the new one.
  SysResult<> commit(Sync sync);

 private:
  explicit Draft(std::filesystem::path target) noexcept : target_(std::move(target)) {}
  [[nodiscard]] std::filesystem::path hidden_name() const;
  SysResult<> take_name();

  Descriptor file_;
  std::filesystem::path target_;
  std::filesystem::path own_name_;  // Empty while it has none.
};

}  // namespace pinpool::os
