#pragma once

#include <pinpool/pool.hpp>
#include <pinpool/result.hpp>

#include <memory>
#include <string>
#include <vector>

#include "pool/state/pool_state.hpp"
#include "pool/state/room.hpp"

namespace pinpool::pool {

struct Amount {
  void add(std::size_t size) noexcept {
    ++blocks;
    bytes += size;
  }

  std::size_t blocks = 0;
  std::size_t bytes = 0;
};

struct MemberUse {
  Member member;
  Amount owned;  ///< its blocks in quarantine too
  Amount held;   ///< shared blocks, each once however many holds the member has on it
  std::size_t holds = 0;
  std::size_t tickets = 0;  ///< issued and not redeemed
};

struct ChannelUse {
  std::string name;
  std::size_t capacity = 0;
  std::size_t queued = 0;
  std::uint64_t dropped = 0;
};

/// Each figure was true at some moment. While members work, they need not add up.
struct Survey {
  std::vector<MemberUse> members;
  std::vector<ChannelUse> channels;
  Amount live;  ///< every block, with all its room
  Amount of_pool;
  Amount shared;
  Amount queued;  ///< plain blocks in channels
  Amount quarantined;
  Room room;
  std::size_t roots = 0;
  std::size_t free_bytes = 0;  ///< in runs of whole pages
  std::size_t free_runs = 0;
  std::size_t longest_free_run = 0;  ///< in bytes
};

/// Looks at a pool without joining it. It maps the pool read-only and takes no lock, so the members
/// neither see it nor wait for it, also if it is stopped. It keeps the pool's memory alive.
class Observer {
 public:
  /// The bookkeeping alone, also if it is open only for reading, serves all but placement().
  static Result<Observer> attach(PoolFiles files);

  [[nodiscard]] const Settings& settings() const noexcept { return pool_->source().settings(); }
  [[nodiscard]] PoolStats stats() const { return pool_->peek_stats(); }
  [[nodiscard]] std::vector<Member> members() const { return pool_->membership().describe_all(); }
  [[nodiscard]] std::size_t queued_messages() const { return pool_->channels().queued_in_all(); }
  /// Takes time in proportion to the pool.
  [[nodiscard]] Survey survey() const;
  /// Estimated from a sample of the committed pages. `locked_bytes` is not filled in.
  [[nodiscard]] Result<Placement> placement() const;
  /// Tries again for up to `timeout` while members change the heap, and then gives `busy`.
  [[nodiscard]] Result<> check(Timeout timeout) const;
  [[nodiscard]] Result<SnapshotSummary> snapshot(std::string_view file,
                                                 const SnapshotOptions& options) const;

 private:
  Observer(std::unique_ptr<detail::PoolState> pool, bool has_payload) noexcept
      : pool_(std::move(pool)), has_payload_(has_payload) {}

  std::unique_ptr<detail::PoolState> pool_;
  bool has_payload_;
};

}  // namespace pinpool::pool
