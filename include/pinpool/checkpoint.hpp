#pragma once

#include <pinpool/export.h>
#include <pinpool/registrar.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

// Makes the process ready for a dumper such as CRIU, and brings it back afterwards.

namespace pinpool {

enum class CheckpointEvent {
  /// Gives up every pin and import, and the monitor. Until one of the next two, calls that would
  /// need those give `busy`; pools and channels go on working.
  checkpoint = 0,
  /// "Continue": the same process goes on. Pinned pools and persistent entries come back.
  resume = 1,
  /// The same, in a process that has been restored from a dump.
  restart = 2,
  /// As checkpoint, for good.
  terminate = 3,
};

/// The caches and attachments of one registrar use another from now on, which has the same
/// max_piece, overlap and threads, or allows more.
struct Replacement {
  const Registrar* before = nullptr;
  const Registrar* after = nullptr;
};

// NOLINTBEGIN(readability-redundant-member-init)

/// Its option has no variable.
struct PINPOOL_API CheckpointOptions {
  /// How long to wait for other threads' calls to end, and for peers to let go. Default: 5 s.
  std::optional<TimeLimit> timeout{};
  /// For resume and restart.
  std::vector<Replacement> replacements{};

  static Result<CheckpointOptions> parse(std::string_view text) noexcept;
  Result<> set(std::string_view key, std::string_view value) noexcept;
};

// NOLINTEND(readability-redundant-member-init)

/// Since the process last ran normally.
struct CheckpointReport {
  /// Keys from before are void. Ask for them again, and tell the peers that have them.
  bool keys_changed = false;
  std::size_t unpinned = 0;  ///< pieces
  std::size_t unmapped = 0;  ///< imports
  std::size_t repinned = 0;  ///< pieces
  std::size_t lost = 0;      ///< persistent entries whose memory went away meanwhile
};

/// With `busy`, the message names what is still held, and nothing has changed. After any other
/// failure, give the event again, or `resume`. Events come one at a time; callbacks and notices
/// that run in one must not give another, or destroy a pool, cache or attachment.
PINPOOL_API Result<CheckpointReport> checkpoint_event(
    CheckpointEvent event, const CheckpointOptions& options = {}) noexcept;

}  // namespace pinpool
