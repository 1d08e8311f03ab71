#include "os/memory.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <memory>

#include "os/credentials.hpp"
#include "os/file_io.hpp"
#include "os/kernel_constants.hpp"
#include "os/thread.hpp"

namespace pinpool::os {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_SEAL;
constexpr std::size_t bytes_per_populate_step = std::size_t{16} << 20U;
constexpr unsigned most_misplacements = 1000;

/// Has the kernel touch the first word of a page, so that a failed fault is EFAULT and not SIGBUS.
/// Futex operations do that with no file descriptor, and every sandbox allows them. The write is an
/// atomic OR with 0, since the page may be in use.
SysResult<> fault_in(std::byte* page, Rights rights) noexcept {
  std::uint32_t unwatched = 0;
  const long touched =
      rights == Rights::read
          ? ::syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unwatched, 0)
          : ::syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
                      FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, -1));
  // EAGAIN only says that the word which was read is not 0.
  return touched < 0 && errno != EAGAIN ? last_errno() : SysResult<>();
}

/// Reserves addresses, a large range far from where any process has its libraries.
///
/// A pool's mapping reaches beyond the end of its file, where a read raises SIGBUS. LLVM's OpenMP
/// runtime makes such a read: it finds the address of a dead process's variable in /dev/shm, if
/// that had the same PID, and reads there if /proc/self/maps shows anything writable.
void* reserve(std::size_t size) noexcept {
  constexpr std::size_t least_size_to_set_apart = std::size_t{16} << 20U;
  // Between the libraries of the kernel's legacy layout, and the programs of its usual one.
  constexpr std::uintptr_t area_begin = 0x3c00'0000'0000;
  constexpr unsigned area_bits = 44;
  constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
  const auto reserve_at = [size](std::uintptr_t hint) {
    return ::mmap(std::bit_cast<void*>(hint), size, PROT_NONE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  };
  // The hint may be taken, or be no address at all on this kernel or under a sanitizer.
  for (int attempts = size >= least_size_to_set_apart ? 8 : 0; attempts > 0; --attempts) {
    const auto now =
        static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    const std::uint64_t random = (now ^ std::bit_cast<std::uintptr_t>(&size)) * golden_ratio;
    const std::uintptr_t hint =
        area_begin + ((random >> (64U - area_bits)) & ~(usual_huge_page_size - 1));
    void* const start = reserve_at(hint);
    if (start == MAP_FAILED || start == std::bit_cast<void*>(hint)) return start;
    ::munmap(start, size);
  }
  return reserve_at(0);
}

}  // namespace

std::size_t page_size() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

SysResult<Descriptor> create_memory_file(const char* label, std::size_t size,
                                         std::size_t huge_page_size) {
  rlimit file_limit{};
  if (::getrlimit(RLIMIT_FSIZE, &file_limit) == 0 && size > file_limit.rlim_cur) {
    return tl::unexpected<int>(EFBIG);
  }
  unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  if (huge_page_size != 0) {
    flags |= MFD_HUGETLB | static_cast<unsigned>(std::countr_zero(huge_page_size))
                               << MAP_HUGE_SHIFT;
  }
  auto file = Descriptor::from(::memfd_create(label, flags));
  if (!file) return file;
  if (::ftruncate(file->get(), static_cast<off_t>(size)) != 0) return last_errno();
  if (::fcntl(file->get(), F_ADD_SEALS, seals) != 0) return last_errno();
  return file;
}

SysResult<MemoryFileInfo> inspect_memory_file(int file) noexcept {
  const int present = ::fcntl(file, F_GET_SEALS);
  if (present < 0 || (present & seals) != seals) return tl::unexpected<int>(EINVAL);
  struct stat status{};
  if (::fstat(file, &status) != 0) return last_errno();
  return MemoryFileInfo{.size = static_cast<std::size_t>(status.st_size),
                        .resident_bytes = static_cast<std::size_t>(status.st_blocks) * S_BLKSIZE,
                        .owner = status.st_uid,
                        .inode = status.st_ino};
}

SysResult<> extend_memory_file(int file, std::size_t size) noexcept {
  const auto is_long_enough = [&] {
    const auto info = inspect_memory_file(file);
    return info && info->size >= size;
  };
  if (is_long_enough()) return {};
  const auto extended = set_length(file, size);
  // F_SEAL_SHRINK makes the call fail if another process has just made the file longer still.
  return extended || is_long_enough() ? SysResult<>() : extended;
}

SysResult<> punch_hole(int file, std::uint64_t offset, std::size_t length) {
  return checked(
      TEMP_FAILURE_RETRY(::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     static_cast<off_t>(offset), static_cast<off_t>(length))));
}

bool may_punch_holes(int file) {
  constexpr std::uint64_t beyond_any_end = std::uint64_t{1} << 62U;
  const auto punched = punch_hole(file, beyond_any_end, 1);
  return punched || punched.error() != EOPNOTSUPP;
}

SysResult<> remove_pages(std::span<std::byte> pages) noexcept {
  return checked(::madvise(pages.data(), pages.size(), MADV_REMOVE));
}

SysResult<Extent> next_data(int file, std::uint64_t offset) noexcept {
  const off_t begin = ::lseek(file, static_cast<off_t>(offset), SEEK_DATA);
  if (begin < 0 && errno == EINVAL) return Extent{offset, UINT64_MAX};
  const off_t end = begin < 0 ? begin : ::lseek(file, begin, SEEK_HOLE);
  if (end < 0) return last_errno();
  return Extent{static_cast<std::uint64_t>(begin), static_cast<std::uint64_t>(end)};
}

void keep_from_children(std::span<std::byte> pages) noexcept {
  ::madvise(pages.data(), pages.size(), MADV_DONTFORK);
}

void set_in_core_files(std::span<std::byte> pages, bool is_included) noexcept {
  ::madvise(pages.data(), pages.size(), is_included ? MADV_DODUMP : MADV_DONTDUMP);
}

void unmap(std::span<std::byte> pages) noexcept {
  if (!pages.empty()) ::munmap(pages.data(), pages.size());
}

bool has_swap() noexcept {
  struct sysinfo system{};
  return ::sysinfo(&system) != 0 || system.totalswap != 0;
}

void make_inaccessible(std::span<std::byte> pages) noexcept {
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  if (::mmap(pages.data(), pages.size(), PROT_NONE, flags, -1, 0) == MAP_FAILED) unmap(pages);
}

SysResult<Mapping> Mapping::map_anonymous(std::size_t size) {
  void* const start =
      ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return last_errno();
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start), size};
  if (::munlock(start, size) != 0 || ::mprotect(start, size, PROT_READ | PROT_WRITE) != 0)
    return last_errno();
  return mapping;
}

SysResult<> Mapping::move_front_to(std::span<std::byte> pages) noexcept {
  std::byte* const front = std::exchange(bytes_, bytes_.subspan(pages.size())).data();
  // Not through libc, whose mremap a library that watches memory may replace by one of four
  // arguments.
  if (::syscall(SYS_mremap, front, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                pages.data()) == -1) {
    return last_errno();
  }
  return {};
}

Mapping::~Mapping() { unmap(bytes_); }

SysResult<Mapping> Mapping::place(int file, std::uint64_t offset, std::size_t size,
                                  std::size_t alignment, std::size_t skew, int protection,
                                  int flags) {
  // Not MAP_FIXED over the reservation: if that failed, nobody could tell whether the range is
  // still reserved, or free for another thread to map.
  for (unsigned misplaced = 0;;) {
    void* const reservation = reserve(size + alignment);
    if (reservation == MAP_FAILED) return last_errno();
    const std::size_t lead =
        (skew - reinterpret_cast<std::uintptr_t>(reservation)) & (alignment - 1);
    ::munmap(reservation, size + alignment);
    void* const wanted = static_cast<std::byte*>(reservation) + lead;
    void* const start = ::mmap(wanted, size, protection, flags | MAP_SHARED | MAP_FIXED_NOREPLACE,
                               file, static_cast<off_t>(offset));
    if (start == MAP_FAILED && errno == EEXIST) continue;
    if (start == MAP_FAILED) return last_errno();
    Mapping mapping;
    mapping.bytes_ = {static_cast<std::byte*>(start), size};
    // gVisor ignores MAP_FIXED_NOREPLACE, and maps elsewhere if another thread has taken the range.
    if (((reinterpret_cast<std::uintptr_t>(start) - skew) & (alignment - 1)) == 0) return mapping;
    if (++misplaced == most_misplacements) return tl::unexpected<int>(ENOMEM);
  }
}

SysResult<Mapping> Mapping::map_congruent(int file, std::uint64_t offset, std::size_t size,
                                          std::size_t alignment) {
  // A driver sees only the rights that mmap is given.
  return place(file, offset, size, alignment, offset, PROT_READ | PROT_WRITE, 0);
}

SysResult<Mapping> Mapping::map_inaccessible(int file, std::size_t page_size) {
  return place(file, 0, page_size, page_size, 0, PROT_NONE, MAP_NORESERVE);
}

SysResult<Mapping> Mapping::map(int file, std::size_t size, std::size_t alignment, Rights rights,
                                std::uint64_t offset, std::span<const Slice> moved) {
  // Most of the file may be a hole. Neither mlockall(MCL_FUTURE), which spares an inaccessible
  // mapping, nor a core dump may fill it.
  auto mapping = place(file, offset, size, alignment, 0, PROT_NONE, MAP_NORESERVE);
  if (!mapping) return mapping;
  for (const Slice& slice : moved) {
    if (::mmap(&mapping->bytes_[slice.offset], slice.size, PROT_NONE,
               MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file,
               static_cast<off_t>(slice.file_offset)) == MAP_FAILED) {
      return last_errno();
    }
  }
  void* const aligned = mapping->bytes_.data();
  if (::munlock(aligned, size) != 0 || ::madvise(aligned, size, MADV_DONTDUMP) != 0 ||
      ::mprotect(aligned, size, rights == Rights::read ? PROT_READ : PROT_READ | PROT_WRITE) != 0) {
    return last_errno();
  }
  return mapping;
}

SysResult<Mapping> Mapping::map_private(int file, std::uint64_t offset, std::size_t size,
                                        std::size_t file_page_size) {
  // With MAP_NORESERVE, a write to a huge page could raise SIGBUS.
  const int flags = MAP_PRIVATE | (file_page_size > page_size() ? 0 : MAP_NORESERVE);
  void* const start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return last_errno();
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start), size};
  return mapping;
}

SysResult<bool> has_copied_pages(std::span<const std::byte> range) noexcept {
  constexpr std::uint64_t is_present_or_swapped = std::uint64_t{3} << 62U;
  constexpr std::uint64_t is_of_file = std::uint64_t{1} << 61U;
  const auto is_copy = [](std::uint64_t entry) {
    return (entry & is_present_or_swapped) != 0 && (entry & is_of_file) == 0;
  };
  const auto map = Descriptor::from(::open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
  if (!map) return tl::unexpected<int>(map.error());
  const auto address = reinterpret_cast<std::uintptr_t>(range.data());
  const std::size_t end = (address + range.size() + page_size() - 1) / page_size();
  std::array<std::uint64_t, 512> buffer{};
  for (std::size_t page = address / page_size(); page < end; page += buffer.size()) {
    const auto entries = std::span(buffer).first(std::min(buffer.size(), end - page));
    const auto read = read_at(map->get(), page * sizeof buffer[0], std::as_writable_bytes(entries));
    if (!read) return tl::unexpected<int>(read.error());
    if (std::ranges::any_of(entries, is_copy)) return true;
  }
  return false;
}

bool is_mapped(std::span<const std::byte> range) noexcept {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(range.data()) % page_size();
  // MS_ASYNC only checks that the range is mapped.
  return ::syscall(SYS_msync, range.data() - lead, range.size() + lead, MS_ASYNC) == 0 ||
         errno != ENOMEM;
}

bool is_absent(std::span<std::byte> pages) noexcept {
  std::array<unsigned char, 1024> resident{};
  while (!pages.empty()) {
    const std::size_t length = std::min(pages.size(), resident.size() * page_size());
    if (::mincore(pages.data(), length, resident.data()) != 0 ||
        std::ranges::any_of(resident, [](unsigned char bits) { return bits % 2 != 0; })) {
      return false;
    }
    pages = pages.subspan(length);
  }
  return true;
}

void forget_pages(std::span<std::byte> pages) noexcept {
  // The kernel refuses this for locked pages, but libraries that hook madvise have seen the call by
  // then.
  ::madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

SysResult<> populate(std::span<std::byte> range, Rights rights) {
  const int advice = rights == Rights::read ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(range.data()) % page_size();
  const std::span pages(range.data() - lead, range.size() + lead);
  const auto advised = checked(TEMP_FAILURE_RETRY(::madvise(pages.data(), pages.size(), advice)));
  if (advised || advised.error() != EINVAL) return advised;
  // Linux before 5.14 and gVisor do not know the advice.
  for (std::size_t at = 0; at < pages.size(); at += page_size()) {
    if (auto touched = fault_in(&pages[at], rights); !touched) return touched;
  }
  return {};
}

void set_faults_huge(std::span<std::byte> mapping, bool are_huge) noexcept {
  ::madvise(mapping.data(), mapping.size(), are_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void gather_into_huge_pages(std::span<std::byte> range) noexcept {
  constexpr int collapse = 25;  // MADV_COLLAPSE, which glibc names only from 2.37.
  void* first = range.data();
  std::size_t size = range.size();
  if (std::align(usual_huge_page_size, usual_huge_page_size, first, size) == nullptr) return;
  ::madvise(first, size - size % usual_huge_page_size, collapse);
}

SysResult<> populate_in_parallel(std::span<std::byte> range, std::size_t page_size) {
  const std::size_t step = std::max(bytes_per_populate_step, page_size);
  std::atomic<std::size_t> next = 0;
  std::atomic<int> failure = 0;
  const auto work = [&] {
    for (std::size_t at = next.fetch_add(step); at < range.size() && failure == 0;
         at = next.fetch_add(step)) {
      const auto done = populate(range.subspan(at, std::min(step, range.size() - at)));
      if (!done) failure = done.error();
    }
  };
  run_on_threads(range.size() / (2 * step), work);
  if (failure != 0) return tl::unexpected<int>(failure.load());
  return {};
}

SysResult<> lock_on_fault(std::span<std::byte> range) {
  return checked(::mlock2(range.data(), range.size(), MLOCK_ONFAULT));
}

std::optional<std::size_t> memlock_limit() noexcept {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  // The capability counts only in the first user namespace.
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  struct stat own{};
  if (::syscall(SYS_capget, &header, sets.data()) == 0 &&
      (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
      (::stat("/proc/thread-self/ns/user", &own) != 0 || own.st_ino == first_user_namespace)) {
    return {};
  }
  return limit.rlim_cur;
}

}  // namespace pinpool::os
