#pragma once

#include <pinpool/pinpool.hpp>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace pinpool::python {

struct Membership;
using SharedMembership = std::shared_ptr<Membership>;

/// One stay in a pool, which its Pool objects, blocks and channel ends share. While any of them
/// refers to it, the GIL guards it. After the last it lingers for as long as it is needed.
struct Membership {
  /// It is a visitor until as_user() says otherwise.
  static SharedMembership make(Pool pool, std::string name);
  /// Null unless this process is in that pool.
  static SharedMembership find(const std::string& name);
  static std::vector<SharedMembership> all();
  /// Ends the lingering ones that are no longer needed. A thread does this too, every 50 ms.
  static void end_lingering();

  Pool pool;
  std::string name;
  std::optional<Attachment> page_lock;
  /// The process that has made the pool, until it first sends from it.
  pid_t creator = 0;
  /// How many results of as_user() live.
  std::size_t uses = 0;
  /// It was joined because something arrived, and more may, so it lingers while the pool has users.
  bool expects_arrivals = false;
  /// The program has closed it, so it lingers only for what would otherwise be lost in transit.
  bool is_closed = false;
  /// The driver's thread counts this down, without the GIL.
  std::atomic<std::size_t> blocks_in_streams = 0;
};

/// The same membership, which is no visitor while this pointer or a copy of it lives. Pool objects
/// and channel ends have such a one, and blocks do not.
SharedMembership as_user(const SharedMembership& membership);

}  // namespace pinpool::python
