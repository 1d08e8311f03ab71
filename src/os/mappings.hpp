#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "os/descriptor.hpp"

namespace pinpool::os {

/// One of this process's mappings, as the kernel divides them.
struct MappedArea {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool readable;
  bool writable;
  /// No file, and no other mapping, can take its pages away.
  bool private_anonymous;
};

/// Returns false once it has seen enough.
using AreaVisitor = std::function<bool(const MappedArea&)>;

/// For visit_areas. It goes on describing this process in a child of fork.
SysResult<Descriptor> open_maps();
/// Whether the kernel answers for one address (6.11), instead of listing all that lie before it.
bool can_query_areas(int maps) noexcept;
/// Visits, in order, the areas that end above `from`. With -1 for `maps` it reads the whole list as
/// text, which is also the faster way to visit all.
SysResult<> visit_areas(int maps, std::uintptr_t from, const AreaVisitor& visit);

/// vm.max_map_count
std::size_t max_mappings();

}  // namespace pinpool::os
