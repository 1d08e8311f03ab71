#include "selftest/freshness.hpp"

#include <sys/mman.h>
#include <pinpool/cache.hpp>

#include <array>
#include <bit>
#include <thread>

#include "cache/monitor/monitor.hpp"
#include "core/text.hpp"
#include "io/failure.hpp"
#include "os/memory.hpp"
#include "selftest/checks.hpp"

namespace pinpool::cli {
namespace {

using Page = std::span<std::byte>;

/// An address far below those that the kernel chooses by itself. Among those, another thread's mmap
/// could take the page's place between munmap and mmap.
constexpr std::uintptr_t secluded_address = 0x1000'0000;

std::byte* map_page(void* address, int flags) {
  void* page = ::mmap(address, os::page_size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  or_throw(page == MAP_FAILED ? -1 : 0, "cannot map a page");
  return static_cast<std::byte*>(page);
}

void unmap_page(std::byte* page) { ::munmap(page, os::page_size()); }

struct Change {
  const char* name;
  void (*apply)(std::byte* page);
};

constexpr std::array changes{
    Change{"munmap",
           [](std::byte* page) {
             unmap_page(page);
             map_page(page, MAP_FIXED_NOREPLACE);
           }},
    Change{"MAP_FIXED", [](std::byte* page) { map_page(page, MAP_FIXED); }},
    Change{"MADV_DONTNEED",
           [](std::byte* page) {
             or_throw(::madvise(page, os::page_size(), MADV_DONTNEED), "cannot discard a page");
           }},
};

/// Acquires `page` until the cache has a hit, without which fresh bytes would prove nothing. That
/// can take a few tries, since a cache does not wait for a monitor thread that is slow to run.
void require_hit(Cache& cache, Page page) {
  const std::uint64_t before = cache.stats().valid;
  for (int tries = 0; tries < 200; ++tries) {
    cache.acquire(page).value();
    if (cache.stats().valid != before) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw std::runtime_error(core::format("an ordinary page is not cached: {}", cache.fallback()));
}

}  // namespace

void require_fresh_pins(const Registrar& registrar, const ReadPin& read) {
  const std::unique_ptr<std::byte, void (*)(std::byte*)> mapping(
      map_page(std::bit_cast<void*>(secluded_address), 0), unmap_page);
  const Page page(mapping.get(), os::page_size());
  const bool can_cache = cache::describe_monitor().has_value();
  Cache cache = Cache::create(registrar, {.leave_pinned = true}).value();
  const auto moves_new_bytes = [&] {
    const auto bytes = fill_randomly(page);
    const Registration registration = or_skip(cache.acquire(page), Status::limit_reached);
    return read(registration.piece(page.data()).value(), page) == bytes;
  };

  require(moves_new_bytes(), "a new registration has other bytes than its page");
  for (const Change& change : changes) {
    if (can_cache) require_hit(cache, page);
    change.apply(page.data());
    require(moves_new_bytes(), core::format("a registration is stale after {}", change.name));
  }
}

}  // namespace pinpool::cli
