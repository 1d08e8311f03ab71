#include "pool/snapshot/save.hpp"

#include <sys/stat.h>

#include <thread>

#include "core/checksum.hpp"
#include "core/deadline.hpp"
#include "heap/check.hpp"
#include "os/draft.hpp"
#include "os/file_io.hpp"
#include "pool/snapshot/image.hpp"
#include "pool/snapshot/inventory.hpp"
#include "pool/snapshot/reader.hpp"
#include "process/log.hpp"

namespace pinpool::pool::snapshot {
namespace {

using Sync = os::Draft::Sync;

constexpr Timeout default_timeout = std::chrono::seconds(5);
constexpr Timeout first_pause = std::chrono::milliseconds(1);
constexpr Timeout longest_pause = std::chrono::milliseconds(100);
/// Small blocks come and go without a counter, so two looks at a busy pool may be torn alike.
constexpr unsigned last_looks = 4;

/// The file is a hole, as long as it will be.
os::SysResult<> write_file(int file, const Contents& contents, int payload, Sync sync) {
  Header header = contents.header;
  const auto image_checksum = write_image({file, header.image_start(), header.image_length},
                                          payload, contents.rows, sync == Sync::yes);
  if (!image_checksum) return tl::unexpected<int>(image_checksum.error());

  std::vector<RowRecord> rows;
  rows.reserve(contents.rows.size());
  for (const heap::BlockRow& row : contents.rows) rows.push_back({row.offset, row.size, row.live});
  core::Checksum checksum;
  std::uint64_t position = sizeof header;
  for (const auto table :
       {std::as_bytes(std::span(rows)), std::as_bytes(std::span(contents.roots))}) {
    if (auto written = os::write_at(file, position, table); !written) return written;
    checksum.add(table);
    position += table.size();
  }
  checksum.add(std::vector<std::byte>(header.image_start() - position));

  header.tables_checksum = checksum.value();
  header.image_checksum = *image_checksum;
  header.checksum = header.own_checksum();
  return os::write_at(file, 0, std::as_bytes(std::span(&header, 1)));
}

SnapshotSummary summarize(const Contents& contents) noexcept {
  SnapshotSummary summary{.roots = contents.roots.size()};
  for (const heap::BlockRow& row : contents.rows) {
    const auto count = static_cast<std::size_t>(std::popcount(row.live));
    summary.blocks += count;
    summary.bytes += count * row.size;
  }
  return summary;
}

class Saver {
 public:
  Saver(detail::PoolState& pool, std::string_view path, Sync sync)
      : pool_(pool),
        sync_(sync),
        path_(path),
        attempt_("cannot write the snapshot " + core::quoted(path)) {}

  Result<SnapshotSummary> run(Timeout timeout) const {
    struct stat old{};
    if (::stat(path_.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
      return core::fail(Status::invalid_argument, "{}: it is not a regular file", attempt_);
    }
    const core::Deadline deadline(timeout);
    for (Timeout pause{};; pause = std::clamp(2 * pause, first_pause, longest_pause)) {
      auto saved = try_once(std::min(pause, deadline.remaining()));
      if (saved.status() != Status::busy) return saved;
      if (deadline.passed()) break;
    }
    return core::fail(Status::busy,
                      "{}: the pool is busy, and its blocks or roots kept changing for {}; pause "
                      "its members, or try for longer",
                      attempt_, core::duration_text(timeout));
  }

 private:
  /// Gives `busy` if the pool changes. With a pause, it writes nothing unless that was calm.
  Result<SnapshotSummary> try_once(Timeout pause) const {
    auto draft = os::Draft::replacing(path_, S_IRUSR | S_IWUSR);
    if (!draft) return core::fail_system(draft.error(), attempt_);
    const Counters counters(pool_);
    const Inventory inventory(pool_);
    const auto check_unchanged = [&]() -> Result<> {
      if (Counters(pool_) == counters && fingerprint(pool_) == inventory.fingerprint &&
          Counters(pool_) == counters) {
        return {};
      }
      return heap::changed_during_check();
    };
    const auto sound = inventory.check();
    std::this_thread::sleep_for(pause);
    if (!sound || pause != Timeout::zero()) PINPOOL_TRY(check_unchanged());
    if (!sound) return heap::corrupt("in its snapshot, {}", sound.error().message());

    const int file = draft->descriptor();
    const Contents& contents = inventory.contents;
    auto written = os::set_length(file, contents.header.file_length());
    if (written) written = write_file(file, contents, pool_.source().files().payload.get(), sync_);
    if (!written) return core::fail_system(written.error(), attempt_);
    for (unsigned look = 0; look < last_looks; ++look) PINPOOL_TRY(check_unchanged());
    written = draft->commit(sync_);
    if (!written) return core::fail_system(written.error(), attempt_);
    return summarize(contents);
  }

  detail::PoolState& pool_;
  Sync sync_;
  std::string path_;
  std::string attempt_;
};

}  // namespace

Result<SnapshotSummary> save(detail::PoolState& pool, std::string_view file,
                             const SnapshotOptions& options) {
  if (pool.source().settings().kind != PoolKind::shared) {
    return core::fail_literal(Status::unsupported, "only a shared pool can have a snapshot");
  }
  PINPOOL_TRY(check_file_name(file));
  auto saved = Saver(pool, file, options.sync.value_or(true) ? Sync::yes : Sync::no)
                   .run(options.timeout.value_or(default_timeout));
  if (const std::size_t queued = pool.channels().queued_in_all(); saved && queued != 0) {
    process::log(LogLevel::warning, "the snapshot {} has only the blocks of {} queued messages",
                 core::quoted(file), queued);
  }
  return saved;
}

}  // namespace pinpool::pool::snapshot
