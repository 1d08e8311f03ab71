#pragma once

#include <pinpool/pool.hpp>
#include <pinpool/result.hpp>

#include <array>
#include <atomic>
#include <memory>

#include "heap/surroundings.hpp"
#include "os/memory.hpp"
#include "pool/layout.hpp"

namespace pinpool::pool {

/// All that a pool is to the kernel. It has no name anywhere, so it ends with its last holder.
struct PoolFiles {
  static constexpr std::size_t count = 3;
  [[nodiscard]] std::array<int, count> numbers() const noexcept {
    return {bookkeeping.get(), payload.get(), doorbell.get()};
  }

  os::Descriptor bookkeeping;
  os::Descriptor payload;
  os::Descriptor doorbell;  ///< an eventfd; see Doorbell
};

/// Refuses what is not a pool of this layout version.
Result<> check_identity(const Identity& identity);

/// A pool's memory: two memfds, each mapped once at its largest size.
class Source final : public heap::Backing {
 public:
  /// Nothing of the payload is committed yet.
  static Result<std::unique_ptr<Source>> create(const Settings& settings);
  /// Checks files that came from outside. A reader may leave out the payload, and must then keep
  /// away from base().
  static Result<std::unique_ptr<Source>> attach(PoolFiles files,
                                                os::Rights rights = os::Rights::read_write);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] const PoolFiles& files() const noexcept { return files_; }
  [[nodiscard]] SharedPool& shared() const noexcept {
    return *reinterpret_cast<SharedPool*>(bookkeeping_.bytes().data());
  }
  [[nodiscard]] heap::Tables heap_tables() const noexcept {
    return {&bookkeeping_.bytes()[sizeof(SharedPool)], settings_.geometry};
  }
  [[nodiscard]] std::span<ShareZone> share_zones() const noexcept;
  [[nodiscard]] std::byte* base() const noexcept { return payload_.bytes().data(); }
  [[nodiscard]] std::size_t bookkeeping_bytes() const noexcept;

  /// In a pool with mlock, locks the first `size` bytes as they come to be mapped here.
  Result<> lock_up_to(std::size_t size);
  [[nodiscard]] std::size_t locked_bytes() const noexcept { return locked_.load(); }
  /// Memory locks are not inherited.
  void forget_locks() noexcept { locked_.store(0); }
  /// Maps committed pages into this process.
  Result<> touch(std::uint64_t offset, std::size_t length);
  Result<> add_to_placement(Placement& placement, std::uint64_t offset, std::size_t length);

  Result<> admit(std::size_t payload_bytes, std::size_t bookkeeping_bytes) override;
  Result<> commit(std::uint64_t offset, std::size_t length) override;
  Result<> decommit(std::uint64_t offset, std::size_t length) override;
  Result<> commit_bookkeeping(std::span<std::byte> range) override;
  void copy(std::uint64_t to, std::uint64_t from, std::size_t length) noexcept override;

 private:
  Source(PoolFiles files, const Settings& settings) noexcept
      : files_(std::move(files)), settings_(settings) {}
  Result<> map(os::Rights rights);
  Result<> apply_numa_policy();
  [[nodiscard]] bool has_huge_pages() const noexcept;
  [[nodiscard]] std::optional<int> bound_node() const noexcept;

  PoolFiles files_;
  Settings settings_;
  os::Mapping bookkeeping_;
  os::Mapping payload_;
  std::atomic<std::size_t> locked_ = 0;
  std::atomic<std::size_t> unchecked_ = 1_MiB;  ///< admitted since the headroom was last read
};

}  // namespace pinpool::pool
