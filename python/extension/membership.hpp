#pragma once

#include <pinpool/pinpool.hpp>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

namespace pinpool::python {

/// One stay in a pool, which its Pool objects, blocks and channel ends share. The GIL guards it,
/// and is held wherever a pointer to it is destroyed.
struct Membership {
  static std::shared_ptr<Membership> make(Pool pool, std::string name);
  /// Null unless this process is in that pool.
  static std::shared_ptr<Membership> find(const std::string& name);
  /// A membership that nothing refers to lingers while a stream or a pickle still needs it. This
  /// ends those that have been waited for.
  static void end_lingering();

  Pool pool;
  std::string name;
  std::optional<Attachment> page_lock;
  /// The program has closed it, so it does not linger for pickles.
  bool is_closed = false;
  /// The driver's thread counts this down, without the GIL.
  std::atomic<std::size_t> blocks_in_streams = 0;
};

using SharedMembership = std::shared_ptr<Membership>;

}  // namespace pinpool::python
