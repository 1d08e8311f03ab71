// The code of libc and of the allocator stays as it is: only entries in their tables of dynamic
// symbols change.
#include "preload/direct_calls.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "preload/loaded_object.hpp"
#include "preload/malloc_family.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {
namespace {

/// The functions of libc, beside the allocator's, whose entries lead to this library's. madvise,
/// mmap, mremap and munmap are left out: UCX and Open MPI look those up to patch libc's own code.
constexpr std::array<std::string_view, 10> caught_in_libc{
    "clone", "fork",    "mlock",  "mlock2", "mlockall", "mprotect", "pthread_attr_setstack",
    "setns", "syscall", "unshare"};

constinit int redirection_errno = 0;
/// What the names of the next allocator's own interface begin with, such as "mi_". May be empty.
constinit std::string_view interface_prefix;

template <const auto& allocator>
void free_directly(void* block) noexcept {
  if (!may_be_in_heap(block) || !try_free(block, nullptr)) allocator.free(block);
}

/// A block never moves into the heap here, since the caller may give it to other functions of the
/// allocator's.
template <const auto& allocator>
void* realloc_directly(void* block, std::size_t size) noexcept {
  return size_in_heap(block) ? reallocate(block, size) : allocator.realloc(block, size);
}

template <const auto& allocator>
std::size_t usable_size_directly(void* block) noexcept {
  const auto size = size_in_heap(block);
  return size ? *size : allocator.malloc_usable_size(block);
}

template <class Function>
std::uintptr_t address_of(Function* function) noexcept {
  return reinterpret_cast<std::uintptr_t>(function);
}

void redirect(std::span<const Redirection> redirections) noexcept {
  if (const auto changed = LoadedObject::redirect(redirections); !changed)
    redirection_errno = changed.error();
}

template <const auto& allocator>
std::array<Redirection, 3> redirections_of() noexcept {
  return {
      {{address_of(allocator.free), address_of(free_directly<allocator>)},
       {address_of(allocator.realloc), address_of(realloc_directly<allocator>)},
       {address_of(allocator.malloc_usable_size), address_of(usable_size_directly<allocator>)}}};
}

/// Where a later library stands in for a function too, its entry changes and libc's stays, since
/// that library looks up libc's to pass the call on.
void redirect_glibc() noexcept {
  const auto of_allocator = redirections_of<glibc_functions>();
  std::array<Redirection, of_allocator.size() + caught_in_libc.size()> all{};
  auto* end = std::ranges::copy(of_allocator, all.data()).out;
  // By its symbols, since the address of a function may be that of an earlier library's.
  if (const auto own = LoadedObject::around(address_of(redirect_glibc))) {
    for (const Symbol& symbol : own->symbols()) {
      const auto* const name = std::ranges::find(caught_in_libc, own->name_of(symbol));
      if (name == caught_in_libc.end()) continue;
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a literal.
      *end++ = {address_of(::dlsym(RTLD_NEXT, name->data())), own->address_of(symbol)};
    }
  }
  redirect({all.data(), end});
}

/// Goes by the allocator's other name for free.
std::string_view find_interface_prefix() noexcept {
  constexpr std::string_view ending = "_free";
  const std::uintptr_t address = address_of(next_functions.free);
  const auto allocator = LoadedObject::around(address);
  if (!allocator) return {};
  for (const Symbol& symbol : allocator->symbols()) {
    if (allocator->address_of(symbol) != address) continue;
    const std::string_view name = allocator->name_of(symbol);
    if (name.ends_with(ending) && !name.starts_with('_'))
      return name.substr(0, name.size() - ending.size() + 1);
  }
  return {};
}

}  // namespace

void catch_direct_calls() noexcept {
  // glibc's come first: the next allocator may have only some of the three, and leave it the rest.
  redirect_glibc();
  if (next_functions.free == glibc_functions.free) return;
  interface_prefix = find_interface_prefix();
  redirect(redirections_of<next_functions>());
}

Result<> check_direct_calls() {
  if (redirection_errno != 0)
    return core::fail_system(redirection_errno,
                             "cannot change the symbols of libc or of the next allocator");
  // Such an interface has dozens of ways to free a block, which the loader may have bound already.
  const auto used = interface_prefix.empty() ? "" : LoadedObject::find_import(interface_prefix);
  if (used.empty()) return {};
  return core::fail(Status::unsupported, "the program calls its allocator by name, as in {}", used);
}

}  // namespace pinpool::preload
