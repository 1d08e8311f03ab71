#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "pool/observer.hpp"

// What the subcommands find, and its two forms.

namespace pinpool::cli {

struct ListedPool {
  struct Figures {
    PoolStats stats;
    std::size_t alive = 0;
    std::size_t dead = 0;
  };

  std::string name;                ///< empty if it has none
  std::optional<Figures> figures;  ///< missing if only its name can be seen
  std::set<int> pids;
};

using Listing = std::vector<ListedPool>;

struct StatReport {
  /// The share of the free bytes that lies outside the longest free run.
  [[nodiscard]] double fragmentation() const noexcept {
    if (survey.free_bytes == 0) return 0;
    return static_cast<double>(survey.free_bytes - survey.longest_free_run) /
           static_cast<double>(survey.free_bytes);
  }

  pool::Settings settings;
  PoolStats stats;
  pool::Survey survey;
  Result<Placement> placement;
};

struct CheckReport {
  enum class Verdict { sound, corrupt, inconclusive };

  /// Throws any error that is no verdict.
  static CheckReport of(const std::string& pool, const Result<>& checked) {
    if (checked.status() == Status::corrupt) {
      return {pool, Verdict::corrupt, checked.error().c_str()};
    }
    checked.value();
    return {pool, Verdict::sound, ""};
  }

  std::string name;
  Verdict verdict = Verdict::sound;
  std::string reason;  ///< empty if it is sound
};

struct ReclaimReport {
  std::string name;
  Reclaimed reclaimed;
};

constexpr const char* state_name(MemberState state) noexcept {
  if (state == MemberState::alive) return "alive";
  return state == MemberState::left ? "left" : "died";
}

/// Whole lines, for people.
std::string as_text(const Listing& listing);
std::string as_text(const StatReport& report);
std::string as_text(const CheckReport& report);
std::string as_text(const ReclaimReport& report);

/// One line of printable ASCII.
std::string as_json(const Listing& listing);
std::string as_json(const StatReport& report);
std::string as_json(const CheckReport& report);
std::string as_json(const ReclaimReport& report);

}  // namespace pinpool::cli
