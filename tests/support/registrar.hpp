#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "support/pools.hpp"

namespace test {

inline const std::size_t page = static_cast<std::size_t>(::getpagesize());

/// A device that only keeps a record, and fails the test if it is misused. Each pin's lkey is new.
class RecordingDevice {
 public:
  explicit RecordingDevice(const RegistrarOptions& options = {});
  RecordingDevice(const RecordingDevice&) = delete;
  RecordingDevice& operator=(const RecordingDevice&) = delete;
  /// Expects that nothing is pinned any more.
  ~RecordingDevice();

  [[nodiscard]] const Registrar& registrar() const { return *registrar_; }
  [[nodiscard]] Cache cache(std::string_view options = "", PieceNotice notice = {}) const;

  [[nodiscard]] std::vector<Piece> live() const;
  [[nodiscard]] bool is_live(const Piece& piece) const;

  // These callbacks run before a pin or an unpin, outside the record's lock, and may return an
  // errno.
  std::function<int(const Request&)> before_pin;
  std::function<int(const Piece&)> before_unpin;
  std::size_t max_keys = SIZE_MAX;

  // The counters are mutable, since the registrar changes them in a device that the test has as
  // const.
  mutable std::atomic<std::size_t> pins = 0;
  mutable std::atomic<std::size_t> unpins = 0;
  mutable std::atomic<std::size_t> bytes_ever_pinned = 0;
  mutable std::atomic<std::size_t> bytes_pinned = 0;
  mutable std::atomic<std::size_t> most_bytes_pinned = 0;

 private:
  int pin(const Request& request, Keys& keys) const;
  int unpin(const Piece& piece) const;

  RegistrarOptions options_;
  mutable std::mutex mutex_;
  mutable std::map<std::uint32_t, Piece> live_;
  std::optional<Registrar> registrar_;
};

/// A hint for mmap that lies apart from earlier hints, and far from where the kernel puts mappings
/// by itself, so that no other thread maps into a hole that a test makes there.
void* address_apart();
/// Private anonymous pages at address_apart(), which last as long as the process.
std::span<std::byte> map_apart(std::size_t size);

/// A private anonymous mapping that has no neighbour to merge with.
class Pages {
 public:
  explicit Pages(std::size_t count, int flags = MAP_PRIVATE);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] std::byte* at(std::size_t index) const { return start_ + index * page; }
  [[nodiscard]] std::span<std::byte> operator()(std::size_t first, std::size_t count = 1) const {
    return {at(first), count * page};
  }
  [[nodiscard]] std::span<std::byte> all() const { return (*this)(0, count_); }
  /// Maps new pages in place of `count` pages from `first` on.
  void replace(std::size_t first, std::size_t count = 1) const;

 private:
  std::byte* start_;
  std::size_t count_;
};

/// Acquires and releases, and gives the piece under the range's start.
Piece use(Cache& cache, std::span<const std::byte> range, Access access = Access::local_read,
          Flags flags = Flags::none);
/// The piece in which a registration starts.
Piece first_piece(const Registration& registration);
bool is_same(std::span<const std::byte> range, const Piece& piece);
/// Makes a system call fail with EPERM in this process from now on, as a container's profile does.
void refuse_system_call(long number);

}  // namespace test
