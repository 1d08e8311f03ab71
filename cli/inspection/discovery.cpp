#include "inspection/discovery.hpp"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <sstream>

#include "os/file.hpp"

namespace pinpool::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view bookkeeping_link = "/memfd:pinpool-bookkeeping (deleted)";
constexpr std::string_view payload_link = "/memfd:pinpool (deleted)";
constexpr std::string_view listening_flags = "00010000";

/// Processes end and refuse at any moment, so a folder that cannot be read counts as empty.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::string target_of(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored);
}

os::SysResult<os::HeldFile> hold(const fs::path& path) {
  return os::HeldFile::at(AT_FDCWD, path.c_str(), 0);
}

std::optional<int> pid_if_own(const fs::path& process) {
  const std::string name = process.filename();
  int pid = 0;
  if (std::from_chars(name.data(), name.data() + name.size(), pid).ec != std::errc()) return {};
  const auto folder = hold(process);
  if (!folder || folder->owner != ::geteuid()) return {};
  return pid;
}

/// A main thread that has exited shows no descriptors, though its process lives on.
std::vector<fs::path> descriptors_of(const fs::path& process) {
  auto descriptors = entries_of(process / "fd");
  if (!descriptors.empty()) return descriptors;
  for (const fs::path& thread : entries_of(process / "task")) {
    descriptors = entries_of(thread / "fd");
    if (!descriptors.empty()) break;
  }
  return descriptors;
}

}  // namespace

Result<pool::Observer> Sighting::observe(os::Descriptor payload) const {
  for (const fs::path& descriptor : descriptors) {
    // The number may be another file's by now, and opening a pipe or a device has effects.
    const auto held = hold(descriptor);
    if (!held || held->identity != file) continue;
    auto opened = os::Descriptor::from(::open(held->path().c_str(), O_RDONLY | O_CLOEXEC));
    if (!opened) return core::fail_system(opened.error(), "cannot open the pool's bookkeeping");
    return pool::Observer::attach(
        {.bookkeeping = std::move(*opened), .payload = std::move(payload), .doorbell{}});
  }
  return core::fail_literal(Status::not_found, "the pool has been closed");
}

os::Descriptor Sighting::open_payload(const pool::Settings& settings) const {
  for (const fs::path& bookkeeping : descriptors) {
    for (const fs::path& descriptor : entries_of(bookkeeping.parent_path())) {
      if (target_of(descriptor) != payload_link) continue;
      const auto held = hold(descriptor);
      if (held && held->identity.device == settings.payload_file.device &&
          held->identity.inode == settings.payload_file.inode) {
        return os::Descriptor(::open(held->path().c_str(), O_RDONLY | O_CLOEXEC));
      }
    }
  }
  return {};
}

std::vector<Sighting> sight_pools() {
  const std::string own_network = target_of("/proc/self/ns/net");
  if (!fs::exists("/proc/self/fd")) {
    throw std::runtime_error("cannot look for pools: /proc is not mounted for this process");
  }
  std::map<std::uint64_t, Sighting> by_inode;
  for (const fs::path& process : entries_of("/proc")) {
    const auto pid = pid_if_own(process);
    if (!pid) continue;
    for (const fs::path& descriptor : descriptors_of(process)) {
      if (target_of(descriptor) != bookkeeping_link) continue;
      const auto held = hold(descriptor);
      if (!held || target_of(held->path()) != bookkeeping_link) continue;
      Sighting& sighting = by_inode[held->identity.inode];
      sighting.file = held->identity;
      sighting.descriptors.push_back(descriptor);
      sighting.pids.insert(*pid);
      const fs::path thread = descriptor.parent_path().parent_path();
      if (target_of(thread / "ns/net") == own_network) sighting.shares_network = true;
    }
  }
  std::vector<Sighting> sightings;
  sightings.reserve(by_inode.size());
  for (auto& [inode, sighting] : by_inode) sightings.push_back(std::move(sighting));
  return sightings;
}

std::set<std::string> served_names() {
  const std::string prefix = core::format(" @pinpool/{}/", ::geteuid());
  std::set<std::string> names;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    std::istringstream columns(line);
    std::string other;
    std::string flags;
    std::string address;
    columns >> other >> other >> other >> flags >> other >> other >> other;
    std::getline(columns, address);
    if (flags != listening_flags || !address.starts_with(prefix)) continue;
    std::string name = address.substr(prefix.size());
    std::ranges::replace(name, '/', '\n');
    if (!name.empty()) names.insert(std::move(name));
  }
  return names;
}

}  // namespace pinpool::cli
