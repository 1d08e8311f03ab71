#include "preload/loaded_object.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "core/range.hpp"

namespace pinpool::preload {
namespace {

/// The head of a DT_GNU_HASH table. A Bloom filter, the buckets and the chains follow it.
struct GnuHashHeader {
  std::uint32_t bucket_count;
  std::uint32_t first_hashed_symbol;
  std::uint32_t filter_words;
  std::uint32_t filter_shift;
};

/// That table has no count. The last symbol ends the chain that starts last.
std::size_t count_hashed_symbols(const GnuHashHeader& header) noexcept {
  const auto* const filter = reinterpret_cast<const ElfW(Addr)*>(&header + 1);
  const std::span buckets(reinterpret_cast<const std::uint32_t*>(filter + header.filter_words),
                          header.bucket_count);
  std::size_t last = buckets.empty() ? 0 : std::ranges::max(buckets);
  if (last == 0) return header.first_hashed_symbol;
  const std::uint32_t* const chains = std::to_address(buckets.end());
  while ((chains[last - header.first_hashed_symbol] & 1U) == 0) ++last;
  return last + 1;
}

int protection_of(const ElfW(Phdr) & segment) noexcept {
  return PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

}  // namespace

template <class Visit>
void LoadedObject::visit_all(Visit visit) noexcept {
  const auto call = [](dl_phdr_info* object, std::size_t /*size*/, void* visitor) {
    return (*static_cast<Visit*>(visitor))(LoadedObject(*object)) ? 1 : 0;
  };
  ::dl_iterate_phdr(call, &visit);
}

std::optional<LoadedObject> LoadedObject::around(std::uintptr_t address) noexcept {
  std::optional<LoadedObject> found;
  visit_all([&](const LoadedObject& object) {
    if (object.segment_at(address) != nullptr) found = object;
    return found.has_value();
  });
  return found;
}

std::string_view LoadedObject::find_import(std::string_view prefix) noexcept {
  std::string_view found;
  visit_all([&](const LoadedObject& object) {
    found = object.find_own_import(prefix);
    return !found.empty();
  });
  return found;
}

os::SysResult<> LoadedObject::redirect(std::span<const Redirection> redirections) noexcept {
  os::SysResult<> result;
  visit_all([&](const LoadedObject& object) {
    const auto is_own = [&](Redirection each) {
      return object.segment_at(each.function) != nullptr;
    };
    if (std::ranges::any_of(redirections, is_own)) result = object.redirect_own(redirections);
    return !result;
  });
  return result;
}

const LoadedObject::Segment* LoadedObject::segment_at(std::uintptr_t address) const noexcept {
  const auto found = std::ranges::find_if(segments_, [&](const Segment& each) {
    return each.p_type == PT_LOAD && address - (base_ + each.p_vaddr) < each.p_memsz;
  });
  return found != segments_.end() ? &*found : nullptr;
}

std::uintptr_t LoadedObject::entry(ElfW(Sxword) tag) const noexcept {
  const auto dynamic = std::ranges::find(segments_, ElfW(Word){PT_DYNAMIC}, &Segment::p_type);
  if (dynamic == segments_.end()) return 0;
  const auto* each = std::bit_cast<const ElfW(Dyn)*>(base_ + dynamic->p_vaddr);
  while (each->d_tag != tag && each->d_tag != DT_NULL) ++each;
  return each->d_tag == tag ? each->d_un.d_val : 0;
}

template <class Element>
const Element* LoadedObject::table(ElfW(Sxword) tag) const noexcept {
  const std::uintptr_t address = entry(tag);
  // glibc has added the base, unless the section is read-only, as the vDSO's is.
  const bool lacks_base = address != 0 && segment_at(address) == nullptr;
  return std::bit_cast<const Element*>(lacks_base ? base_ + address : address);
}

// Goes by the relocations, since no hash table need cover the symbols that an object only needs.
std::string_view LoadedObject::find_own_import(std::string_view prefix) const noexcept {
  using Relocation = ElfW(Rela);
  const auto* const all_symbols = table<Symbol>(DT_SYMTAB);
  for (const auto& [start, size] :
       {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
    for (const Relocation& each :
         std::span(table<Relocation>(start), entry(size) / sizeof(Relocation))) {
      const std::size_t index = ELF64_R_SYM(each.r_info);
      if (index == STN_UNDEF || all_symbols[index].st_shndx != SHN_UNDEF) continue;
      if (const auto name = name_of(all_symbols[index]); name.starts_with(prefix)) return name;
    }
  }
  return {};
}

std::size_t LoadedObject::count_symbols() const noexcept {
  if (const auto* const words = table<ElfW(Word)>(DT_HASH)) return words[1];
  const auto* const header = table<GnuHashHeader>(DT_GNU_HASH);
  return header != nullptr ? count_hashed_symbols(*header) : 0;
}

std::span<const Symbol> LoadedObject::symbols() const noexcept {
  return {table<Symbol>(DT_SYMTAB), count_symbols()};
}

std::string_view LoadedObject::name_of(const Symbol& symbol) const noexcept {
  return table<char>(DT_STRTAB) + symbol.st_name;
}

os::SysResult<> LoadedObject::redirect_own(
    std::span<const Redirection> redirections) const noexcept {
  const std::span<const Symbol> all = symbols();
  const auto records = core::Range::of(std::as_bytes(all));
  const auto pages = records.rounded_out(static_cast<std::size_t>(::getpagesize())).bytes();
  const int usual = protection_of(*segment_at(records.begin));
  // NOLINTBEGIN(clang-analyzer-security.MmapWriteExec): code in these pages must stay executable.
  if (::mprotect(pages.data(), pages.size(), usual | PROT_WRITE) != 0) return os::last_errno();
  for (const Symbol& symbol : all) {
    const auto found = std::ranges::find(redirections, address_of(symbol), &Redirection::function);
    if (found != redirections.end() && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
      const_cast<Symbol&>(symbol).st_value = found->substitute - base_;
  }
  ::mprotect(pages.data(), pages.size(), usual);
  // NOLINTEND(clang-analyzer-security.MmapWriteExec)
  return {};
}

}  // namespace pinpool::preload
