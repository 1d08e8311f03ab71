// The system calls are made directly, since glibc has no wrappers and libnuma is one more library
// that every program and wheel would have to bring.

#include "os/numa.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>

namespace pinpool::os {
namespace {

constexpr std::size_t bits_per_word = std::numeric_limits<unsigned long>::digits;
using NodeMask = std::array<unsigned long, max_numa_nodes / bits_per_word>;
// The kernel reads one bit fewer than it is told.
constexpr unsigned long mask_length = max_numa_nodes + 1;

SysResult<> set_policy(std::span<std::byte> range, int mode, std::span<const int> nodes) {
  NodeMask mask{};
  for (const int node : nodes) {
    const auto bit = static_cast<std::size_t>(node);
    mask.at(bit / bits_per_word) |= 1UL << (bit % bits_per_word);
  }
  return checked(
      ::syscall(SYS_mbind, range.data(), range.size(), long{mode}, mask.data(), mask_length, 0L));
}

}  // namespace

SysResult<std::vector<int>> allowed_numa_nodes() {
  NodeMask mask{};
  if (::syscall(SYS_get_mempolicy, nullptr, mask.data(), mask_length, nullptr,
                long{MPOL_F_MEMS_ALLOWED}) != 0) {
    return last_errno();
  }
  std::vector<int> nodes;
  for (std::size_t bit = 0; bit < max_numa_nodes; ++bit) {
    if ((mask.at(bit / bits_per_word) >> (bit % bits_per_word) & 1U) != 0) {
      nodes.push_back(static_cast<int>(bit));
    }
  }
  return nodes;
}

SysResult<> bind_to_node(std::span<std::byte> range, int node) {
  return set_policy(range, MPOL_BIND, {&node, 1});
}

SysResult<> interleave(std::span<std::byte> range, std::span<const int> nodes) {
  return set_policy(range, MPOL_INTERLEAVE, nodes);
}

SysResult<> count_bytes_on_nodes(std::span<std::byte> range, std::size_t page_size,
                                 std::vector<std::size_t>& bytes_on_node) {
  constexpr std::size_t batch = 512;
  std::array<void*, batch> pages{};
  std::array<int, batch> nodes{};
  for (std::size_t done = 0; done < range.size();) {
    std::size_t count = 0;
    for (; count < batch && done < range.size(); ++count, done += page_size) {
      pages.at(count) = &range[done];
    }
    if (::syscall(SYS_move_pages, 0L, count, pages.data(), nullptr, nodes.data(), 0L) != 0) {
      return last_errno();
    }
    for (const int node : std::span(nodes).first(count)) {
      if (node < 0) continue;
      const auto index = static_cast<std::size_t>(node);
      bytes_on_node.resize(std::max(bytes_on_node.size(), index + 1));
      bytes_on_node[index] += page_size;
    }
  }
  return {};
}

}  // namespace pinpool::os
