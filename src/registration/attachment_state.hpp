#pragma once

#include <pinpool/attachment.hpp>

#include <array>
#include <deque>
#include <mutex>
#include <set>

#include "pool/pool_state.hpp"
#include "registration/cache_state.hpp"

namespace pinpool::detail {

/// A pool's pieces, as one device has pinned them. They are registrations of a cache of its own,
/// which keeps nothing, and a table by their number makes finding them a shift and a load.
class AttachmentState {
 public:
  /// A block's keys, before it is known to be kept.
  struct Keyed {
    void* block = nullptr;
    Piece piece;
    Registration own;
  };

  static Result<std::unique_ptr<AttachmentState>> open(std::shared_ptr<PoolState> pool,
                                                       const Registrar& registrar, Access access,
                                                       const AttachOptions& options,
                                                       PieceNotice notice);
  AttachmentState(const AttachmentState&) = delete;
  AttachmentState& operator=(const AttachmentState&) = delete;
  ~AttachmentState();

  Result<Keyed> allocate(std::size_t size, std::size_t alignment, Flags flags) noexcept;
  /// `has_own` if the block has a registration of its own. The block stays, and the caller frees it
  /// if the result is another.
  Result<Keyed> resize(void* block, bool has_own, std::size_t size, Flags flags) noexcept;
  Result<Piece> piece(const void* address, Flags flags) noexcept;
  Result<std::vector<Piece>> pieces() noexcept;

  /// Pins the pieces under a block, with the default ordering.
  Result<> pin_block(const void* block, std::size_t size);

  // For the events of a checkpoint. No activity is under way, except during restore().
  void name_held(core::ShortList& holdings);
  /// Unpins all, and notes which pieces those were.
  Result<> suspend(CheckpointReport& report);
  Result<> restore(CheckpointReport& report);
  Result<> check_replacement(const Device& device) const;
  void replace_device(std::shared_ptr<Device> device) noexcept;

  /// Takes no lock.
  [[nodiscard]] const Device* device() const noexcept { return device_.load(); }
  /// False in a child of fork, if only the parent can use the device.
  [[nodiscard]] bool can_pin() const noexcept { return !has_parents_device_; }
  [[nodiscard]] PoolState& pool() const noexcept { return *pool_; }
  [[nodiscard]] CacheState& cache() const noexcept { return *cache_; }

 private:
  using Table = std::vector<std::atomic<const Piece*>>;

  AttachmentState(std::shared_ptr<PoolState> pool, const Device::Traits& device, Access access,
                  const AttachOptions& options, PieceNotice notice);

  /// Whether the flags come to relaxed ordering.
  [[nodiscard]] Result<bool> is_relaxed(Flags flags) const;
  Result<Keyed> find_keys(void* block, std::size_t size, Flags flags);
  /// Pins those of the pieces under a range of offsets that are not pinned yet.
  Result<> pin_pieces(std::size_t begin, std::size_t end, bool relaxed);
  /// The same, and gives the first.
  Result<Piece> pin_and_find(std::size_t begin, std::size_t end, bool relaxed);
  Result<> pin_run(std::size_t first, std::size_t count, bool relaxed);
  Result<> follow_growth();
  void unpin_all() noexcept;
  void forget_parent() noexcept;

  std::shared_ptr<PoolState> pool_;
  const Access access_;
  const bool is_lazy_;
  const bool is_relaxed_;
  const bool can_pin_twice_;
  const unsigned piece_shift_;
  PieceNotice notice_;
  CacheState* cache_ = nullptr;
  std::atomic<const Device*> device_ = nullptr;
  std::atomic<bool> has_parents_device_ = false;

  std::mutex pinning_;  // Guards the notices, the next two, and writing to the tables.
  std::vector<Registration> registrations_;
  std::deque<Piece> pieces_;     // Only grows, since a reader may have one that a checkpoint ends.
  std::array<Table, 2> tables_;  // Strong, then relaxed. They point into the pieces.
  std::size_t followed_ = 0;     // The pool's size at the last check.
  // Whether they were relaxed, and their offsets. Only the events of a checkpoint touch it.
  std::set<std::pair<bool, std::size_t>> saved_;
  process::Chore following_;
  process::Ticker growth_checks_;
  process::Roster<AttachmentState>::Seat seat_{*this};
  process::ForkHook fork_hook_{[this] { forget_parent(); }};
};

}  // namespace pinpool::detail
