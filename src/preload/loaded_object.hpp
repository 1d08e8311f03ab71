#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "os/descriptor.hpp"

namespace pinpool::preload {

using Symbol = ElfW(Sym);

struct Redirection {
  std::uintptr_t function;
  std::uintptr_t substitute;
};

/// The program or a shared library, as glibc has loaded it. Valid until that is unloaded. Nothing
/// here allocates.
class LoadedObject {
 public:
  static std::optional<LoadedObject> around(std::uintptr_t address) noexcept;
  /// A name that begins with `prefix`, and that some object takes from another. Empty if none does.
  static std::string_view find_import(std::string_view prefix) noexcept;
  /// Has later lookups of these functions, under any of their names, give the substitutes. What is
  /// bound stays bound.
  static os::SysResult<> redirect(std::span<const Redirection> redirections) noexcept;

  /// The dynamic symbols, as far as a lookup can find them.
  [[nodiscard]] std::span<const Symbol> symbols() const noexcept;
  [[nodiscard]] std::string_view name_of(const Symbol& symbol) const noexcept;
  [[nodiscard]] std::uintptr_t address_of(const Symbol& symbol) const noexcept {
    return base_ + symbol.st_value;
  }

 private:
  using Segment = ElfW(Phdr);

  explicit LoadedObject(const dl_phdr_info& object) noexcept
      : base_(object.dlpi_addr), segments_(object.dlpi_phdr, object.dlpi_phnum) {}

  /// Calls `visit` with each object, until it gives true.
  template <class Visit>
  static void visit_all(Visit visit) noexcept;

  [[nodiscard]] const Segment* segment_at(std::uintptr_t address) const noexcept;
  /// The value of an entry of the dynamic section, or 0.
  [[nodiscard]] std::uintptr_t entry(ElfW(Sxword) tag) const noexcept;
  /// The table that such an entry points to, or null.
  template <class Element>
  [[nodiscard]] const Element* table(ElfW(Sxword) tag) const noexcept;
  [[nodiscard]] std::string_view find_own_import(std::string_view prefix) const noexcept;
  [[nodiscard]] os::SysResult<> redirect_own(
      std::span<const Redirection> redirections) const noexcept;
  [[nodiscard]] std::size_t count_symbols() const noexcept;

  std::uintptr_t base_;
  std::span<const Segment> segments_;
};

}  // namespace pinpool::preload
