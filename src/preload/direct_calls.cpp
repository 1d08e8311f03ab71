// The allocator's code stays as it is: only its entries in its table of dynamic symbols change.
// Calls such as madvise cannot be caught in this way. UCX and Open MPI look those up to patch them,
// and must find libc's own code.
#include "preload/direct_calls.hpp"

#include <array>

#include "core/error.hpp"
#include "preload/loaded_object.hpp"
#include "preload/malloc_family.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {
namespace {

void free_directly(void* block) noexcept {
  if (!may_be_in_heap(block) || !try_free(block, nullptr)) next().free(block);
}

/// A block never moves into the heap here, since the caller may give it to other functions of the
/// allocator's.
void* realloc_directly(void* block, std::size_t size) noexcept {
  return size_in_heap(block) ? reallocate(block, size) : next().realloc(block, size);
}

struct Redirection {
  template <class Function>
  Redirection(Function* own, std::type_identity_t<Function>* substitute) noexcept
      : from(reinterpret_cast<std::uintptr_t>(own)),
        to(reinterpret_cast<std::uintptr_t>(substitute)) {}

  std::uintptr_t from;
  std::uintptr_t to;
};

/// What the names of an allocator's own interface begin with, such as "mi_", going by its other
/// name for free. Empty if it has none.
std::string_view prefix_of_interface(const LoadedObject& allocator) noexcept {
  constexpr std::string_view ending = "_free";
  for (const Symbol& symbol : allocator.symbols()) {
    if (allocator.address_of(symbol) != reinterpret_cast<std::uintptr_t>(next().free)) continue;
    const std::string_view name = allocator.name_of(symbol);
    if (name.ends_with(ending) && !name.starts_with('_'))
      return name.substr(0, name.size() - ending.size() + 1);
  }
  return {};
}

/// Such an interface has dozens of ways to free a block, which the loader may have bound already.
Result<> check_interface_is_unused(std::string_view prefix) {
  if (prefix.empty()) return {};
  for (const LoadedObject& object : LoadedObject::all()) {
    for (const Symbol& symbol : object.symbols()) {
      if (symbol.st_shndx != SHN_UNDEF || !object.name_of(symbol).starts_with(prefix)) continue;
      return core::fail(Status::unsupported, "the program calls its allocator by name, as in {}",
                        object.name_of(symbol));
    }
  }
  return {};
}

}  // namespace

Result<> catch_direct_calls() {
  const std::array redirections{Redirection(next().free, free_directly),
                                Redirection(next().realloc, realloc_directly),
                                Redirection(next().malloc_usable_size, usable_size)};
  for (const LoadedObject& object : LoadedObject::all()) {
    if (object.contains(redirections.front().from))
      PINPOOL_TRY(check_interface_is_unused(prefix_of_interface(object)));
    for (const auto [from, to] : redirections) {
      if (!object.contains(from)) continue;
      if (const auto changed = object.redirect(from, to); !changed)
        return core::fail_system(changed.error(), "cannot change the next allocator's symbols");
    }
  }
  return {};
}

}  // namespace pinpool::preload
