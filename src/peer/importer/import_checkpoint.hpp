#pragma once

#include "cache/range_cache/freeze.hpp"
#include "core/short_list.hpp"
#include "peer/importer/import_cache.hpp"

namespace pinpool::peer {

/// An import cache while it is decided whether there will be a checkpoint. No activity is under
/// way.
class FrozenImports {
 public:
  explicit FrozenImports(ImportCache& cache) noexcept : cache_(cache), freeze_(cache.entries_) {}

  void name_held(core::ShortList& holdings) const;
  /// Ends every entry, and notes the persistent ones. ImportCache::suspend must follow.
  void give_up(CheckpointReport& report) noexcept;

 private:
  ImportCache& cache_;
  cache::Freeze freeze_;
};

}  // namespace pinpool::peer
