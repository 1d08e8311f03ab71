// Blocks of malloc that a program gives straight to libc or its allocator. These tests pass with
// and without `pinpool run`.

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <bit>

#include "preload/buffer.hpp"

namespace test {
namespace {

template <class Function>
void find(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(::dlsym(library, name));
}

/// As ctypes finds it.
#define FROM_LIBC(name) \
  reinterpret_cast<decltype(&::name)>(::dlsym(::dlopen("libc.so.6", RTLD_NOW), #name))

struct Names {
  const char* realloc;
  const char* usable_size;
  const char* free;
};

void resize_and_free_through(void* library, const Names& names) {
  ASSERT_NE(library, nullptr);
  void* (*resize)(void*, std::size_t) = nullptr;
  std::size_t (*usable_size)(void*) = nullptr;
  void (*release)(void*) = nullptr;
  find(resize, library, names.realloc);
  find(usable_size, library, names.usable_size);
  find(release, library, names.free);
  for (const std::size_t size : {100UL, 1_MiB}) {
    for (const std::size_t new_size : {50UL, 2_MiB}) {
      void* block = std::memset(std::malloc(size), 3, size);
      EXPECT_GE(usable_size(block), size);
      block = resize(block, new_size);
      EXPECT_TRUE(is_all({static_cast<std::byte*>(block), std::min(size, new_size)}, 3));
      release(block);
    }
  }
}

TEST(AsPrivate, LibcsOwnCallsTakeABlockOfMalloc) {
  if (!is_allocator_glibcs()) GTEST_SKIP() << "the allocator is not libc's";
  in_fresh_process([] {
    resize_and_free_through(::dlopen("libc.so.6", RTLD_NOW),
                            {"realloc", "malloc_usable_size", "free"});
    resize_and_free_through(::dlopen(DEEP_BOUND_MODULE, RTLD_NOW | RTLD_DEEPBIND),
                            {"resize_block", "size_of_block", "free_block"});
  });
}

TEST(AsPrivate, WhatIsSetThroughAHandleOfLibcEndsWithItsBlock) {
  if (!is_allocator_glibcs()) GTEST_SKIP() << "only glibc unmaps a large block";
  in_fresh_process([] {
    ASSERT_EQ(FROM_LIBC(mprotect)(&Buffer(1_MiB).bytes[page], page, PROT_NONE), 0);
    EXPECT_TRUE(is_all(Buffer(1_MiB, 1).bytes, 1));
  });
  in_fresh_process([] {
    ASSERT_EQ(FROM_LIBC(mlock)(Buffer(1_MiB).bytes.data(), page), 0);
    EXPECT_EQ(::madvise(Buffer(1_MiB, 1).bytes.data(), page, MADV_DONTNEED), 0);
  });
}

TEST(AsPrivate, AForkThroughAHandleOfLibcGivesACopy) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    const auto child = static_cast<pid_t>(FROM_LIBC(syscall)(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L));
    if (child == 0) ::_exit(is_all(buffer.bytes, 3) ? 0 : 1);
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  });
}

TEST(AsPrivate, UnshareThroughAHandleOfLibcMeetsNoOtherThread) {
  in_fresh_process([] {
    for (int turn = 0; turn < 3; ++turn) set_all(Buffer(40_MiB).bytes.first(page), 1);
    EXPECT_EQ(FROM_LIBC(unshare)(CLONE_THREAD), 0);
  });
}

TEST(AsPrivate, PagesAreDiscardedAndMovedBySystemCallNumberToo) {
  in_fresh_process([] {
    // Never freed, since it gets a hole.
    const std::span block(static_cast<std::byte*>(std::aligned_alloc(page, 1_MiB)), 1_MiB);
    set_all(block, 3);
    ASSERT_EQ(::syscall(SYS_madvise, block.data(), page, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_all(block.first(page), 0));
    const long moved = ::syscall(SYS_mremap, &block[page], page, 2 * page, MREMAP_MAYMOVE);
    ASSERT_NE(moved, -1);
    const std::span grown(std::bit_cast<std::byte*>(moved), 2 * page);
    EXPECT_TRUE(is_all(grown.first(page), 3) && is_all(grown.last(page), 0));
  });
}

// UCX and Open MPI patch the code that they find in this way.
TEST(AsPrivate, ALookupOfACallThatUnmapsFindsLibcsOwn) {
  if (!is_allocator_glibcs()) GTEST_SKIP() << "the allocator may stand in for them too";
  for (const char* name : {"madvise", "mmap", "mremap", "munmap"})
    EXPECT_EQ(::dlsym(RTLD_DEFAULT, name), ::dlsym(::dlopen("libc.so.6", RTLD_NOW), name)) << name;
}

TEST(AsPrivate, UcxSeesTheMemoryOfEitherAllocatorGo) {
  std::size_t (*seen)() = nullptr;
  find(seen, RTLD_DEFAULT, "bytes_that_ucx_saw_unmapped");
  if (seen == nullptr) GTEST_SKIP() << "UCX's hooks are not loaded";
  in_fresh_process([seen] {
    constexpr std::size_t size = 64_MiB;
    for (void* block : {std::calloc(size, 1), std::malloc(size)}) {
      std::memset(block, 1, size);
      const std::size_t before = seen();
      std::free(block);
      EXPECT_GT(seen() - before, size - 2_MiB);
    }
  });
}

TEST(AsPrivate, MimallocsAndTcmallocsOwnCallsTakeABlockOfMalloc) {
  if (!has_symbol("mi_free") && !has_symbol("tc_free")) GTEST_SKIP() << "the allocator is another";
  in_fresh_process([] {
    resize_and_free_through(::dlopen(nullptr, RTLD_NOW),
                            has_symbol("mi_free")
                                ? Names{"mi_realloc", "mi_usable_size", "mi_free"}
                                : Names{"tc_realloc", "tc_malloc_size", "tc_free"});
  });
}

TEST(AsPrivate, JemallocsOwnCallsTakeABlockOfMalloc) {
  void* (*mallocx)(std::size_t, int) = nullptr;
  void* (*rallocx)(void*, std::size_t, int) = nullptr;
  std::size_t (*xallocx)(void*, std::size_t, std::size_t, int) = nullptr;
  void (*sdallocx)(void*, std::size_t, int) = nullptr;
  find(mallocx, RTLD_DEFAULT, "mallocx");
  find(rallocx, RTLD_DEFAULT, "rallocx");
  find(xallocx, RTLD_DEFAULT, "xallocx");
  find(sdallocx, RTLD_DEFAULT, "sdallocx");
  if (sdallocx == nullptr) GTEST_SKIP() << "the allocator is not jemalloc";
  in_fresh_process([&] {
    for (const std::size_t size : {100UL, 1_MiB}) {
      sdallocx(std::malloc(size), size, 0);
      constexpr int zeroed_page = 0x40 | 12;
      auto* const own = static_cast<std::byte*>(mallocx(size, zeroed_page));
      EXPECT_TRUE(is_all({own, size}, 0) && reinterpret_cast<std::uintptr_t>(own) % 4_KiB == 0);
      sdallocx(own, size, zeroed_page);
      void* block = std::memset(std::malloc(size), 3, size);
      EXPECT_GE(xallocx(block, size, 1, 0), size);
      block = rallocx(block, 2 * size, 0);
      EXPECT_TRUE(is_all({static_cast<std::byte*>(block), size}, 3));
      sdallocx(block, 2 * size, 0);
    }
  });
}

}  // namespace
}  // namespace test
