#pragma once

#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "heap/block_state.hpp"

// What a heap needs from the pool around it. The heap itself never touches the payload.

namespace pinpool::heap {

/// Who this member is, and which others are alive.
class Members {
 public:
  explicit Members(Timeout stall_timeout) noexcept : stall_timeout_(stall_timeout) {}
  Members(const Members&) = delete;
  Members& operator=(const Members&) = delete;
  virtual ~Members() = default;

  /// Relaxed, since the caller has already seen that this process is a member.
  [[nodiscard]] MemberId self() const noexcept { return self_.load(std::memory_order_relaxed); }
  [[nodiscard]] MemberIndex own_index() const noexcept { return member_index_of(self()); }
  /// How long to wait for a member that makes no progress.
  [[nodiscard]] Timeout stall_timeout() const noexcept { return stall_timeout_; }

  /// Once this is false for a member, it stays false. A stopped member is alive.
  [[nodiscard]] virtual bool is_alive(MemberId member) const noexcept = 0;
  [[nodiscard]] virtual bool has_record(MemberIndex owner) const noexcept = 0;
  /// How long a waiter may sleep before it looks again, in case its wake-up has been lost. It
  /// differs from call to call, and is long in a crowd.
  [[nodiscard]] virtual Timeout longest_sleep() const noexcept = 0;

 protected:
  void set_self(MemberId member) noexcept { self_.store(member, std::memory_order_relaxed); }

 private:
  std::atomic<MemberId> self_ = no_member;
  Timeout stall_timeout_;
};

/// The memory under the heap's payload and bookkeeping.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  /// Refuses if committing that much would get a process killed.
  virtual Result<> admit(std::size_t payload_bytes, std::size_t bookkeeping_bytes) = 0;
  /// Offsets and lengths are multiples of the heap's granule.
  virtual Result<> commit(std::uint64_t offset, std::size_t length) = 0;
  virtual Result<> decommit(std::uint64_t offset, std::size_t length) = 0;
  /// Whether none of the range's pages is in memory.
  virtual bool is_decommitted(std::uint64_t offset, std::size_t length) noexcept = 0;
  virtual Result<> commit_bookkeeping(std::span<std::byte> range) = 0;
  virtual Result<> copy(std::uint64_t to, std::uint64_t from, std::size_t length) noexcept = 0;
};

/// A block for which a pool has no room.
struct RoomRequest {
  std::size_t size;
  std::size_t alignment;
  std::size_t limit;  ///< the size to which the pool can grow
};

/// Callbacks for the work that involves other members, living or departed. The heap holds none of
/// its locks during a callback, unless that callback's comment says so.
struct Upkeep {
  /// Frees what departed members and this member's GPU no longer need. Called before each growth.
  /// An allocation with a timeout must not wait long for the GPU.
  std::function<Result<>(bool may_wait_for_gpu)> release_departed;
  /// Has every live member flush what it has cached. That is slow, so the heap calls it only before
  /// a failure or during a long wait. Gives false if it was done too recently to be worth
  /// repeating.
  std::function<bool()> make_room;
  std::function<bool()> has_evicting_store;
  /// Evicts entries of stores until `is_served`, which tries the allocation, or until none can
  /// help.
  std::function<void(const RoomRequest&, const std::function<bool()>& is_served)> evict;
  /// About how much room the stores take. They are no backlog, so soft_limit leaves them out.
  std::function<std::size_t()> stored_bytes;
  /// For the error of a full pool: says what uses the memory, and how to get it back.
  std::function<std::string()> explain_use;
  /// Has every member tell the libraries in its process that the pages marked absent are going.
  /// Called under commit_lock, before those pages are decommitted.
  std::function<Result<>()> announce_absent;
  /// Takes the place of each free while Heap::defers_frees(). Gives false if no block is owned
  /// there.
  std::function<bool(void* block)> defer_free;
  /// Waits for the streams that freed blocks are waiting for. Called only before an allocation
  /// without a timeout fails. Gives false if that can have made no room.
  std::function<bool()> await_deferred_frees;
};

}  // namespace pinpool::heap
