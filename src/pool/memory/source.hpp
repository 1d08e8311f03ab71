// The memory under a pool. The bookkeeping is a sealed memfd, mapped once at its largest size and
// committed as the pool grows, so no address ever changes. The payload is a second such memfd
// (FilePayload), a mapping of a device or file (a window), or a backend's memory.
#pragma once

#include <pinpool/pool.hpp>
#include <pinpool/result.hpp>

#include <array>
#include <atomic>
#include <memory>

#include "backend_api/payload.hpp"
#include "core/error.hpp"
#include "heap/interfaces.hpp"
#include "os/memory.hpp"
#include "pool/layout/file_layout.hpp"
#include "pool/layout/layout.hpp"

namespace pinpool::pool {

using backends::Payload;

/// The kernel objects that make up a pool. They have no name in any file system, so the kernel
/// frees them when the last file descriptor and mapping have gone.
struct PoolFiles {
  static constexpr std::size_t count = 3;
  [[nodiscard]] std::array<int, count> numbers() const noexcept {
    return {bookkeeping.get(), payload.get(), tables.get()};
  }

  os::Descriptor bookkeeping;
  os::Descriptor payload;  ///< empty if the payload is not a memfd
  os::Descriptor tables;   ///< see TableFile
};

/// Refuses what is not a pool of this layout version.
Result<> check_magic_and_version(const MagicAndVersion& found);

/// A pool's memory: the bookkeeping, in a memfd that is mapped at its largest size, and a Payload.
class Source final : public heap::Backing {
 public:
  /// Creates a pool's memory with a memfd as the payload, of which nothing is committed yet.
  static Result<std::unique_ptr<Source>> create(const Settings& settings);
  /// Creates a pool's memory around a payload that no other member could map.
  static Result<std::unique_ptr<Source>> create(const Settings& settings,
                                                std::unique_ptr<Payload> payload);
  /// Validates and maps files that came from outside. With read-only rights the payload may be left
  /// out, and the caller must then not access the memory at base().
  static Result<std::unique_ptr<Source>> attach(PoolFiles files,
                                                os::Rights rights = os::Rights::read_write);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] const PoolFiles& files() const noexcept { return files_; }
  /// For a child that gives up the pool and cannot destroy it.
  void close_files() noexcept { files_ = {}; }
  [[nodiscard]] os::Rights rights() const noexcept { return rights_; }
  [[nodiscard]] SharedPool& shared() const noexcept {
    return *reinterpret_cast<SharedPool*>(bookkeeping_.bytes().data());
  }
  [[nodiscard]] heap::Tables heap_tables() const noexcept {
    return {&bookkeeping_.bytes()[sizeof(SharedPool)], settings_.geometry};
  }
  [[nodiscard]] std::span<ShareZone> share_zones() const noexcept;
  [[nodiscard]] Payload& payload() const noexcept { return *payload_; }
  [[nodiscard]] std::byte* base() const noexcept { return payload_->base(); }
  [[nodiscard]] std::size_t bookkeeping_bytes() const noexcept;

  Result<> admit(std::size_t payload_bytes, std::size_t bookkeeping_bytes) override;
  Result<> commit(std::uint64_t offset, std::size_t length) override;
  Result<> decommit(std::uint64_t offset, std::size_t length) override {
    return core::guarded([&] { return payload_->decommit(offset, length); });
  }
  bool is_decommitted(std::uint64_t offset, std::size_t length) noexcept override {
    return os::is_absent({base() + offset, length});
  }
  Result<> commit_bookkeeping(std::span<std::byte> range) override;
  Result<> copy(std::uint64_t to, std::uint64_t from, std::size_t length) noexcept override {
    return core::guarded([&] { return payload_->copy(to, from, length); });
  }

 private:
  Source(PoolFiles files, const Settings& settings);
  /// Makes a Source that has no Payload yet. `payload_file` may be empty.
  static Result<std::unique_ptr<Source>> create_bookkeeping(Settings settings,
                                                            os::Descriptor payload_file);
  Result<> extend_bookkeeping(std::size_t length);
  Result<> map_bookkeeping(os::Rights rights);

  PoolFiles files_;
  Settings settings_;
  FileLayout layout_;
  os::Mapping bookkeeping_;
  os::Rights rights_ = os::Rights::read;
  std::atomic<std::size_t> known_length_ = 0;  ///< a lower bound on the bookkeeping file's length
  std::unique_ptr<Payload> payload_;
  /// Bytes admitted since the headroom was last read. The initial value forces a first reading.
  std::atomic<std::size_t> unchecked_ = 1_MiB;
};

}  // namespace pinpool::pool
