#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "pool/opening/observer.hpp"

// Finds this user's pools through /proc, without the help of any member.

namespace pinpool::cli {

/// One pool's bookkeeping, as processes of this user had it open.
struct Sighting {
  /// `not_found` if they have all closed it since.
  [[nodiscard]] Result<pool::Observer> observe(os::Descriptor payload = {}) const;
  /// Empty if it is out of reach.
  [[nodiscard]] os::Descriptor open_payload(const pool::Settings& settings) const;

  os::FileIdentity file{};
  std::vector<std::filesystem::path> descriptors;
  std::set<int> pids;
  bool shares_network = false;  ///< with this process, so that an abstract name means the same
};

std::vector<Sighting> sight_pools();

/// This user's abstract names that are served in this network namespace.
std::set<std::string> served_names();

}  // namespace pinpool::cli
