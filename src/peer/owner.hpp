#pragma once

#include <list>

#include "core/short_list.hpp"
#include "peer/guest.hpp"
#include "process/pool_map.hpp"

namespace pinpool::peer {

/// This process as the owner of exposed memory. It starts with the first token, and is never
/// destroyed; a child of fork starts its own. Guarded by the StateLock.
class Owner final : private process::MemoryListener {
 public:
  /// Takes the lock itself, and is not for a holder of it.
  static Result<Owner*> start();
  /// Null until then.
  static Owner* current() noexcept;

  [[nodiscard]] const Table& table() const noexcept { return table_; }
  [[nodiscard]] Allocations& allocations() noexcept { return allocations_; }
  [[nodiscard]] Exposures& exposures() noexcept { return exposures_; }
  [[nodiscard]] Loans& loans() noexcept { return loans_; }
  /// Whether a peer is writing there by CMA.
  [[nodiscard]] bool has_writer(core::Range range) const noexcept;
  /// Asks every peer to close its connection, and names those that have not done so yet.
  void dismiss_guests(core::ShortList& connected);
  /// Names the tokens for memory that is not the host's.
  void name_device_memory(core::ShortList& holdings);

 private:
  Owner(OwnerId id, os::Descriptor table_file, os::Mapping mapping, os::Descriptor listener);
  static Result<Owner*> create(bool has_xpmem);
  Result<> open();
  void admit_guests();
  void on_freed() noexcept;
  void on_pool_opened(detail::PoolState& pool) noexcept override;
  void on_pool_closed(core::Range range) noexcept override;
  void on_events() noexcept override {}
  void on_watching_ended() noexcept override {}
  void forget_parent() noexcept;

  process::UninheritedDescriptor table_file_;
  os::Mapping mapping_;
  Table& table_;
  Allocations allocations_{[this] { on_freed(); }};
  Exposures exposures_{table_};
  Loans loans_{table_};
  std::list<Guest> guests_;
  bool holds_lifeline_ = false;
  bool is_short_ = false;  // Of what it takes to accept a connection.
  process::UninheritedDescriptor listener_;
  process::Watch watch_;
  process::ForkHook fork_hook_{[this] { forget_parent(); }};
};

}  // namespace pinpool::peer
