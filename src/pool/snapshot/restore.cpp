#include "pool/snapshot/restore.hpp"

#include <unordered_map>

#include "heap/rebuild.hpp"
#include "pool/snapshot/store_table.hpp"

namespace pinpool::pool::snapshot {
namespace {

// Every file that the format allows must fit.
static_assert(largest_pool <= heap::max_heap_size && most_stores <= max_stores &&
              most_entries_of_block <= std::uint64_t{max_records_per_block} * slots_per_record &&
              block_alignment % heap::min_alignment == 0 && page_size % heap::page_size == 0);
// And every pool must fit into a file.
static_assert(longest_store_name == max_store_name && longest_key == max_key_size &&
              longest_label == max_label_size);

/// Calls that would succeed for any sound file fail as `corrupt`.
Result<> blame_file(Result<> done) {
  if (done.status() != Status::already_exists && done.status() != Status::invalid_argument)
    return done;
  return core::fail(Status::corrupt, "the file is damaged: {}", done.error().message());
}

Result<> fill_stores(detail::PoolState& pool, std::string_view table) {
  Shares& shares = pool.shares();
  // This member's holds stay until the end, so that a shortage is an error and evicts nothing.
  std::unordered_map<std::uint64_t, ShareId> by_offset;
  StoreRecord* store = nullptr;
  // Each entry gets a later time than the one before, and all of them a time in the past.
  Timeout used_at = core::monotonic_time() - Timeout(table.size());
  const auto open_store = [&](const SavedStore& saved) -> Result<> {
    auto opened =
        pool.stores().open(saved.name, {.evict = saved.evicts, .max_bytes = saved.max_bytes});
    PINPOOL_TRY(opened);
    store = *opened;
    return {};
  };
  const auto put_entry = [&](const SavedEntry& entry) -> Result<> {
    const auto [known, is_first] = by_offset.try_emplace(entry.offset);
    if (is_first) {
      auto id = shares.share(pool.heap().base() + entry.offset, entry.size);
      PINPOOL_TRY(id);
      known->second = *id;
    } else {
      // The last of a block's entries may need the slot that this member's hold has.
      (void)shares.drop(known->second);
    }
    const auto key = pool.store(*store).prepare_put(entry.key);
    PINPOOL_TRY(key);
    return pool.store(*store).put_beyond_limit(*key, shares.reference_to(known->second),
                                               entry.label, Expectation::absent(),
                                               store->evicts ? ++used_at : Timeout::zero());
  };
  PINPOOL_TRY(blame_file(walk_stores(table, open_store, put_entry)));
  for (const auto& [offset, id] : by_offset) (void)shares.drop(id);
  return {};
}

Result<ResolvedOptions> fill_in(PoolOptions options, const Header& header) {
  const std::size_t size = options.size.value_or(
      std::min<std::size_t>(header.size, options.max_size.value_or(largest_pool)));
  options.size = size;
  options.max_size = options.max_size.value_or(std::max<std::size_t>(header.max_size, size));
  options.piece_size = options.piece_size.value_or(header.piece_size);
  options.allocator =
      options.allocator.value_or(header.allocator == 0 ? Allocator::heap : Allocator::pages);
  return ResolvedOptions::from(std::move(options));
}

}  // namespace

Result<ResolvedOptions> resolve_before_reading(PoolOptions options) {
  Header any;
  any.size = any.max_size = page_size;
  any.piece_size = smallest_piece;
  return fill_in(std::move(options), any);
}

Result<ResolvedOptions> resolve_for(PoolOptions options, const Reader& saved) {
  const Header& header = saved.contents().header;
  for (const auto& [option, given] :
       {std::pair("size", options.size), std::pair("max_size", options.max_size)}) {
    if (!given ||
        core::round_up(std::min(*given, largest_pool), page_size) >= header.image_length) {
      continue;
    }
    return saved.refuse(
        Error(Status::invalid_argument,
              core::format("{} is {} bytes, and the blocks need {}; raise it, or leave it out",
                           option, *given, static_cast<std::uint64_t>(header.image_length))));
  }
  return fill_in(std::move(options), header);
}

Result<> restore(detail::PoolState& pool, const Reader& saved) {
  auto done = heap::rebuild(pool.heap().central(), saved.contents().rows);
  if (done) done = fill_stores(pool, saved.contents().stores);
  if (done) done = saved.read_image(pool.heap().base());
  if (!done) return saved.refuse(done.error());
  return {};
}

}  // namespace pinpool::pool::snapshot
