#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <pinpool/units.hpp>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>
#include <vector>

#include "support/child.hpp"

namespace test {

using namespace pinpool::literals;

inline const std::size_t page = static_cast<std::size_t>(::getpagesize());

/// Each test has a process of its own, whose parent has not used the heap.
inline void in_fresh_process(const std::function<void()>& body) {
  EXPECT_TRUE(Child(body).succeeds());
}

inline bool has_symbol(const char* name) { return ::dlsym(RTLD_DEFAULT, name) != nullptr; }

inline bool is_allocator_glibcs() {
  return !has_symbol("mi_free") && !has_symbol("tc_free") && !has_symbol("mallctl");
}

inline std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

inline bool is_all(std::span<const std::byte> bytes, int value) {
  return bytes[0] == static_cast<std::byte>(value) &&
         std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

inline void set_all(std::span<std::byte> bytes, int value) {
  std::memset(bytes.data(), value, bytes.size());
}

/// A block from the malloc family, which begins on a page.
class Buffer {
 public:
  explicit Buffer(std::size_t size)
      : bytes(static_cast<std::byte*>(std::aligned_alloc(page, size)), size) {}
  Buffer(std::size_t size, int value) : Buffer(size) { set_all(bytes, value); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { std::free(bytes.data()); }

  [[nodiscard]] bool resize(std::size_t size) {
    void* const moved = std::realloc(bytes.data(), size);
    if (moved != nullptr) bytes = {static_cast<std::byte*>(moved), size};
    return moved != nullptr;
  }

  std::span<std::byte> bytes;
};

/// 0 for pages that are no longer mapped.
inline std::size_t bytes_in_memory(std::span<std::byte> pages) {
  std::vector<unsigned char> states(pages.size() / page);
  if (::mincore(pages.data(), states.size() * page, states.data()) != 0) return 0;
  const auto is_resident = [](unsigned state) { return (state & 1U) != 0; };
  return page * static_cast<std::size_t>(std::ranges::count_if(states, is_resident));
}

}  // namespace test
