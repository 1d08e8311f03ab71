#include "os/headroom.hpp"

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace pinpool::os {
namespace {

// Paths are strings here: libstdc++'s path::operator/ frees memory twice if an allocation fails.

constexpr std::size_t kib = 1024;

std::optional<std::size_t> read_number(const std::string& file) {
  std::size_t number = 0;
  if (std::ifstream(file) >> number) return number;
  return std::nullopt;
}

/// The sum of the numbers that follow `keys` in a file such as /proc/meminfo, if it can be read.
std::optional<std::size_t> sum_fields(const std::string& file,
                                      std::initializer_list<std::string_view> keys) {
  std::ifstream words(file);
  std::size_t sum = 0;
  for (std::string word; words >> word;) {
    std::size_t number = 0;
    if (std::ranges::find(keys, word) != keys.end() && words >> number) sum += number;
  }
  if (!words.eof()) return std::nullopt;
  return sum;
}

std::string node_folder(int node) { return "/sys/devices/system/node/node" + std::to_string(node); }

void add_meminfo(std::vector<Headroom>& limits, const std::string& file, std::string set_by,
                 std::initializer_list<std::string_view> available) {
  const std::size_t total = sum_fields(file, {"MemTotal:"}).value_or(0);
  const auto left = sum_fields(file, available);
  if (total != 0 && left) limits.push_back({*left * kib, total * kib, std::move(set_by)});
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};
constexpr CgroupFiles version_1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_active_file",
                                "total_inactive_file"};
constexpr CgroupFiles version_2{"/sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                                "inactive_file"};
// Version 1 writes "no limit" as a number near 2^63.
constexpr std::size_t no_limit = std::size_t{1} << 62U;

void add_cgroup_and_ancestors(std::vector<Headroom>& limits, const CgroupFiles& files,
                              std::string group) {
  for (;; group.resize(std::max<std::size_t>(group.rfind('/'), 1))) {
    const std::string folder = files.mount + group + '/';
    const std::size_t limit = read_number(folder + files.limit).value_or(no_limit);
    if (limit < no_limit) {
      const std::size_t usage = read_number(folder + files.usage).value_or(0);
      const std::size_t cache =
          sum_fields(folder + "memory.stat", {files.active_cache, files.inactive_cache})
              .value_or(0);
      const std::size_t held = usage - std::min(usage, cache);
      limits.push_back({limit - std::min(limit, held), limit, "cgroup " + group});
    }
    if (group.size() <= 1 || group.front() != '/') return;
  }
}

void add_cgroups(std::vector<Headroom>& limits) {
  std::ifstream lines("/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    if (controllers.empty()) add_cgroup_and_ancestors(limits, version_2, group);
    if (controllers == "memory") add_cgroup_and_ancestors(limits, version_1, group);
  }
}

}  // namespace

std::optional<Headroom> memory_headroom(std::optional<int> node) {
  std::vector<Headroom> limits;
  add_meminfo(limits, "/proc/meminfo", "this host", {"MemAvailable:"});
  if (node) {
    add_meminfo(limits, node_folder(*node) + "/meminfo", "NUMA node " + std::to_string(*node),
                {"MemFree:", "Active(file):", "Inactive(file):"});
  }
  add_cgroups(limits);
  if (limits.empty()) return std::nullopt;
  return *std::ranges::min_element(limits, {}, &Headroom::available);
}

std::size_t free_huge_pages(std::size_t page_size, std::optional<int> node) {
  const std::string folder = node ? node_folder(*node) : "/sys/kernel/mm";
  const std::string size = "hugepages-" + std::to_string(page_size / kib) + "kB";
  return read_number(folder + "/hugepages/" + size + "/free_hugepages").value_or(0);
}

}  // namespace pinpool::os
