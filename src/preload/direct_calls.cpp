// The allocator's code stays as it is: only its entries in its table of dynamic symbols change.
// Calls such as madvise cannot be caught in this way. UCX and Open MPI look those up to patch them,
// and must find libc's own code.
#include "preload/direct_calls.hpp"

#include "core/error.hpp"
#include "preload/loaded_object.hpp"
#include "preload/malloc_family.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {
namespace {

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
void redirect(Function* own, std::type_identity_t<Function>* substitute) noexcept {
  const auto from = reinterpret_cast<std::uintptr_t>(own);
  const auto object = LoadedObject::around(from);
  if (!object) return;
  const auto changed = object->redirect(from, reinterpret_cast<std::uintptr_t>(substitute));
  if (!changed) redirection_errno = changed.error();
}

template <const auto& allocator>
void redirect_all() noexcept {
  redirect(allocator.free, free_directly<allocator>);
  redirect(allocator.realloc, realloc_directly<allocator>);
  redirect(allocator.malloc_usable_size, usable_size_directly<allocator>);
}

/// Goes by the allocator's other name for free.
std::string_view find_interface_prefix() noexcept {
  constexpr std::string_view ending = "_free";
  const auto address = reinterpret_cast<std::uintptr_t>(next_functions.free);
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
  redirect_all<glibc_functions>();
  if (next_functions.free == glibc_functions.free) return;
  interface_prefix = find_interface_prefix();
  redirect_all<next_functions>();
}

Result<> check_direct_calls() {
  if (redirection_errno != 0)
    return core::fail_system(redirection_errno, "cannot change the next allocator's symbols");
  // Such an interface has dozens of ways to free a block, which the loader may have bound already.
  const auto used = interface_prefix.empty() ? "" : LoadedObject::find_import(interface_prefix);
  if (used.empty()) return {};
  return core::fail(Status::unsupported, "the program calls its allocator by name, as in {}", used);
}

}  // namespace pinpool::preload
