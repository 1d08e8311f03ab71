// What newer kernels have and the headers of glibc 2.28, which wheels are built on, do not declare.
// The values are the same on x86-64 and AArch64.
#pragma once

#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming,modernize-macro-to-enum): these are the kernel's names.
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#ifndef SYS_clone3
#define SYS_clone3 435
#endif

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#ifndef USERFAULTFD_IOC_NEW
#define USERFAULTFD_IOC_NEW _IO(0xAA, 0x00)
#endif

#ifndef IORING_RSRC_REGISTER_SPARSE
#define IORING_RSRC_REGISTER_SPARSE 1U

// In the namespace, these hide any earlier form that the headers have, which #ifndef cannot see.
namespace pinpool {

inline constexpr unsigned IORING_REGISTER_BUFFERS2 = 15;
inline constexpr unsigned IORING_REGISTER_BUFFERS_UPDATE = 16;

struct io_uring_rsrc_register {
  std::uint32_t nr, flags;
  std::uint64_t resv2, data, tags;
};

struct io_uring_rsrc_update2 {
  std::uint32_t offset, resv;
  std::uint64_t data, tags;
  std::uint32_t nr, resv2;
};

}  // namespace pinpool
#endif
// NOLINTEND(readability-identifier-naming,modernize-macro-to-enum)
