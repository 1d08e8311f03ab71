#pragma once

#include <link.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "os/descriptor.hpp"

namespace pinpool::preload {

using Symbol = ElfW(Sym);

/// The program or a shared library, as glibc has loaded it. Valid until that is unloaded.
class LoadedObject {
 public:
  static std::vector<LoadedObject> all();

  [[nodiscard]] bool contains(std::uintptr_t address) const noexcept {
    return segment_at(address) != nullptr;
  }
  /// The dynamic symbols: those that it defines, and those that it needs.
  [[nodiscard]] std::span<const Symbol> symbols() const noexcept;
  [[nodiscard]] std::string_view name_of(const Symbol& symbol) const noexcept;
  [[nodiscard]] std::uintptr_t address_of(const Symbol& symbol) const noexcept {
    return base_ + symbol.st_value;
  }
  /// Has later lookups of each symbol at one address give another. What is bound stays bound.
  [[nodiscard]] os::SysResult<> redirect(std::uintptr_t from, std::uintptr_t to) const noexcept;

 private:
  using Segment = ElfW(Phdr);

  explicit LoadedObject(const dl_phdr_info& object) noexcept
      : base_(object.dlpi_addr), segments_(object.dlpi_phdr, object.dlpi_phnum) {}

  [[nodiscard]] const Segment* segment_at(std::uintptr_t address) const noexcept;
  /// The table that an entry of the dynamic section points to, or null.
  template <class Element>
  [[nodiscard]] const Element* table(ElfW(Sxword) tag) const noexcept;
  [[nodiscard]] std::size_t count_symbols() const noexcept;

  std::uintptr_t base_;
  std::span<const Segment> segments_;
};

}  // namespace pinpool::preload
