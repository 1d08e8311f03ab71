#pragma once

#include <pinpool/result.hpp>

#include <string>
#include <string_view>

#include "core/error.hpp"
#include "os/descriptor.hpp"
#include "pool/snapshot/format.hpp"

namespace pinpool::pool::snapshot {

/// Refuses a name that the system would take for another.
Result<> check_file_name(std::string_view path);

/// A snapshot of which all but the image has been read and checked.
class Reader {
 public:
  static Result<Reader> open(std::string_view path);

  [[nodiscard]] const Contents& contents() const noexcept { return contents_; }
  /// Fills a pool's memory, which is committed and all zeros, and verifies what it has read.
  Result<> read_image(std::byte* base) const;
  /// The same error, as one of restoring this file.
  [[nodiscard]] core::Failure refuse(const Error& reason) const;

 private:
  explicit Reader(std::string_view path) : path_(path) {}
  Result<> open_file();
  Result<> read_header();
  Result<> read_tables();

  std::string path_;
  os::Descriptor file_;
  std::uint64_t length_ = 0;
  Contents contents_;
};

}  // namespace pinpool::pool::snapshot
