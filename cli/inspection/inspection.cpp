#include "inspection/inspection.hpp"

#include <fcntl.h>

#include <algorithm>
#include <iostream>

#include "inspection/discovery.hpp"
#include "os/file.hpp"
#include "pool/opening/opening.hpp"

namespace pinpool::cli {
namespace {

using pool::Observer;

constexpr Timeout wait_for_calm = std::chrono::seconds(1);

std::size_t count_in_state(const std::vector<Member>& members, MemberState state) {
  return static_cast<std::size_t>(std::ranges::count(members, state, &Member::state));
}

/// Another namespace may have a pool of the same name.
bool is_reached_by(const std::string& name, const Sighting& sighting,
                   const pool::Settings& settings) {
  if (!pool::is_path(name)) return sighting.shares_network && settings.name.view() == name;
  const std::filesystem::path path(name);
  const auto directory = os::HeldFile::at(AT_FDCWD, path.parent_path().c_str(), 0);
  return directory && directory->identity == settings.directory &&
         path.filename() == std::filesystem::path(settings.name.view()).filename();
}

enum class Needs { bookkeeping, payload };

/// Empty unless exactly one live pool fits.
std::optional<Observer> observe_unaided(const std::string& name, Needs needs) {
  std::optional<Observer> found;
  for (const Sighting& sighting : sight_pools()) {
    auto observer = sighting.observe();
    if (!observer || !is_reached_by(name, sighting, observer->settings()) ||
        count_in_state(observer->members(), MemberState::alive) == 0) {
      continue;
    }
    if (found) return std::nullopt;
    if (needs == Needs::payload) {
      observer = sighting.observe(sighting.open_payload(observer->settings()));
    }
    if (observer) found = std::move(*observer);
  }
  return found;
}

Result<Observer> observe(const std::string& name, const OpenOptions& options,
                         Needs needs = Needs::bookkeeping) {
  auto files = pool::fetch_files(name, options);
  if (files.status() == Status::timed_out) {
    if (auto observer = observe_unaided(name, needs)) return std::move(*observer);
  }
  PINPOOL_TRY(files);
  return Observer::attach(std::move(*files));
}

void tell_if_unreadable(const Sighting& sighting, const Error& error) {
  // These two are a pool that has just ended, and one that is being made.
  if (error.status() == Status::not_found || error.status() == Status::invalid_argument) return;
  std::cerr << core::format("pinpool: cannot read a pool of process {}: {}\n",
                            *sighting.pids.begin(), error.message());
}

}  // namespace

Listing list_pools() {
  // First, so that a pool which is made meanwhile is not taken for one that is out of sight.
  std::set<std::string> unseen = served_names();
  Listing listing;
  for (const Sighting& sighting : sight_pools()) {
    const auto observer = sighting.observe();
    if (!observer) {
      tell_if_unreadable(sighting, observer.error());
      continue;
    }
    const std::vector<Member> members = observer->members();
    const ListedPool::Figures figures{.stats = observer->stats(),
                                      .alive = count_in_state(members, MemberState::alive),
                                      .dead = count_in_state(members, MemberState::died)};
    if (figures.alive == 0) continue;
    const std::string name(observer->settings().name.view());
    if (sighting.shares_network) unseen.erase(name);
    listing.push_back({name, figures, sighting.pids});
  }
  for (const std::string& name : unseen) listing.push_back({name, std::nullopt, {}});
  std::ranges::sort(listing, {},
                    [](const ListedPool& pool) { return std::tie(pool.name, pool.pids); });
  return listing;
}

Result<StatReport> stat_pool(const std::string& name, const OpenOptions& options) {
  auto observer = observe(name, options);
  PINPOOL_TRY(observer);
  return StatReport{observer->settings(), observer->stats(), observer->survey(),
                    observer->placement()};
}

CheckReport check_by_looking(const std::string& name, const OpenOptions& options) {
  const Result<> verdict = observe(name, options).value().check(wait_for_calm);
  if (verdict.status() != Status::busy) return CheckReport::of(name, verdict);
  return {name, CheckReport::Verdict::inconclusive,
          core::format("{}; `pinpool check --lock` joins the pool, mends it, and holds the heap's "
                       "lock while it checks",
                       verdict.error().message())};
}

SnapshotReport snapshot_pool(const std::string& name, const OpenOptions& options,
                             const std::string& file, const SnapshotOptions& saving) {
  const Observer observer = observe(name, options, Needs::payload).value();
  const SnapshotSummary saved = observer.snapshot(file, saving).value();
  return {name, file, saved, observer.queued_messages()};
}

}  // namespace pinpool::cli
