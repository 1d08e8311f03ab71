#pragma once

#include <liburing.h>
#include <pinpool/pinpool.hpp>

#include <optional>
#include <string>

#include "os/descriptor.hpp"

namespace pinpool::cli {

/// What is to be sent: a file, a device or a stream.
struct Input {
  /// "-" is standard input.
  static Input open(const std::string& path);
  static Input of(os::Descriptor file, std::string label);

  os::Descriptor file;
  std::string label;
  std::optional<std::uint64_t> size;  ///< a guess for showing progress; reading goes to the end
};

/// Reads straight into blocks of a pool: through io_uring with the pool as its fixed buffers, or
/// with read() where that is refused.
class PoolReader {
 public:
  PoolReader(const Input& input, Pool& pool);
  PoolReader(const PoolReader&) = delete;
  PoolReader& operator=(const PoolReader&) = delete;
  ~PoolReader();

  /// Returns 0 at the end.
  std::size_t read(std::span<std::byte> into);
  /// The way that reads take, and if it is the plain one, why.
  [[nodiscard]] const std::string& path() const noexcept { return path_; }

 private:
  Result<> attach(const io_uring& ring);
  void close_ring() noexcept;
  void fall_back(const std::string& reason);
  /// Empty once it has fallen back.
  std::optional<std::size_t> read_fixed(std::span<std::byte> into);

  const Input& input_;
  Pool& pool_;
  std::optional<io_uring> ring_;
  std::optional<Attachment> attachment_;
  std::string path_ = "io_uring fixed buffers";
};

}  // namespace pinpool::cli
