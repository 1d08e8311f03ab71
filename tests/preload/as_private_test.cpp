// What a program may expect of malloc. These tests pass with and without `pinpool run`.

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <thread>

#include "preload/buffer.hpp"

namespace test {
namespace {

/// Asks the kernel, which gives EFAULT where the program would get SIGSEGV.
bool is_writable(std::byte* address) {
  const int zeros = ::open("/dev/zero", O_RDONLY);
  const bool has_written = ::read(zeros, address, 1) == 1;
  ::close(zeros);
  return has_written;
}

TEST(AsPrivate, NoThreadStartsAndNoLowDescriptorIsTaken) {
  in_fresh_process([] {
    const int lowest = ::dup(0);
    ::close(lowest);
    for (const std::size_t size : {1_MiB, 100_MiB, 3_MiB})
      EXPECT_TRUE(is_all(Buffer(size, 1).bytes, 1));
    EXPECT_EQ(count_threads(), 1);
    EXPECT_EQ(::dup(0), lowest);
  });
}

TEST(AsPrivate, AllDescriptorsBelowTheSoftLimitAreThePrograms) {
  in_fresh_process([] {
    ::closefrom(3);
    const rlimit limit{100, 1000};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
    const Buffer first(1_MiB, 1);
    const Buffer second(100_MiB, 2);
    int opened = 0;
    while (::open("/dev/null", O_RDONLY) >= 0) ++opened;
    EXPECT_EQ(opened, 97);
  });
}

TEST(AsPrivate, UntouchedPagesTakeNoMemory) {
  in_fresh_process([] { EXPECT_LE(bytes_in_memory(Buffer(300_MiB).bytes), 4_MiB); });
}

TEST(AsPrivate, ResizingKeepsTheBytesAcrossEverySize) {
  in_fresh_process([] {
    Buffer buffer(page, 4);
    for (const std::size_t size : {60_KiB, 64_KiB, 1_MiB, 80_MiB, 2_MiB, 70_KiB, 100UL, 5_MiB}) {
      const std::size_t kept = std::min(size, buffer.bytes.size());
      ASSERT_TRUE(buffer.resize(size));
      EXPECT_TRUE(is_all(buffer.bytes.first(kept), 4));
      set_all(buffer.bytes, 4);
    }
    EXPECT_FALSE(buffer.resize(PTRDIFF_MAX));
    EXPECT_TRUE(is_all(buffer.bytes, 4));
  });
}

TEST(AsPrivate, AlignmentsAndErrnoAreKept) {
  in_fresh_process([] {
    errno = EDOM;
    for (const std::size_t alignment : {8UL, 64UL, 64_KiB, 2_MiB}) {
      void* block = nullptr;
      ASSERT_EQ(::posix_memalign(&block, alignment, 100'000), 0);
      for (void* each : {block, ::memalign(alignment, 100'000)}) {
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(each) % alignment, 0U);
        std::free(each);
      }
    }
    EXPECT_EQ(errno, EDOM);
    void* block = nullptr;
    EXPECT_EQ(::posix_memalign(&block, 24, 1_MiB), EINVAL);
  });
}

TEST(AsPrivate, DiscardedPagesReadAsZeros) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    ASSERT_EQ(::madvise(&buffer.bytes[page], 2 * page - 1, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_all(buffer.bytes.first(page), 3));
    EXPECT_TRUE(is_all(buffer.bytes.subspan(page, 2 * page), 0));
    EXPECT_TRUE(is_all(buffer.bytes.subspan(3 * page), 3));
    EXPECT_EQ(::madvise(&buffer.bytes[page], page, MADV_FREE), 0);
    EXPECT_EQ(::madvise(&buffer.bytes[1], page, MADV_DONTNEED), -1);
    EXPECT_EQ(errno, EINVAL);
    EXPECT_TRUE(is_all(buffer.bytes.first(page), 3));
  });
}

TEST(AsPrivate, AProtectionPassesToAChild) {
  for (const bool closes_descriptors : {false, true}) {
    in_fresh_process([=] {
      const Buffer buffer(1_MiB, 3);
      ASSERT_EQ(::mprotect(&buffer.bytes[page], page, PROT_NONE), 0);
      ASSERT_EQ(::mprotect(&buffer.bytes[2 * page], page, PROT_READ), 0);
      if (closes_descriptors) ::closefrom(3);
      const auto check = [&] {
        EXPECT_TRUE(is_all(buffer.bytes.subspan(2 * page), 3));
        EXPECT_FALSE(is_writable(&buffer.bytes[page]) || is_writable(&buffer.bytes[2 * page]));
        EXPECT_TRUE(is_writable(buffer.bytes.data()));
      };
      in_fresh_process(check);
      check();
      ASSERT_EQ(::mprotect(buffer.bytes.data(), 1_MiB, PROT_READ | PROT_WRITE), 0);
    });
  }
}

TEST(AsPrivate, AThreadMayHaveItsStackFromMalloc) {
  in_fresh_process([] {
    const Buffer other(1_MiB, 3);
    const Buffer stack(1_MiB);
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ASSERT_EQ(::pthread_attr_setstack(&attributes, stack.bytes.data(), 1_MiB), 0);
    const Flag may_end;
    const auto await = [](void* flag) -> void* {
      return static_cast<Flag*>(flag)->await(), nullptr;
    };
    pthread_t thread{};
    ASSERT_EQ(::pthread_create(&thread, &attributes, await, const_cast<Flag*>(&may_end)), 0);
    in_fresh_process([&] { EXPECT_TRUE(is_all(other.bytes, 3)); });
    may_end.raise();
    ::pthread_join(thread, nullptr);
  });
}

void run_on_stack(std::span<std::byte> stack, void (*body)()) {
  ucontext_t here{};
  ucontext_t there{};
  ::getcontext(&there);
  there.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  there.uc_link = &here;
  ::makecontext(&there, body, 0);
  ASSERT_EQ(::swapcontext(&here, &there), 0);
}

void fork_twice() {
  int on_stack = 1;
  for (int turn = 0; turn < 2; ++turn) in_fresh_process([&] { EXPECT_EQ(on_stack++, 1); });
}

TEST(AsPrivate, ACoroutineMayForkOnAStackFromMalloc) {
  for (const bool closes_descriptors : {false, true}) {
    in_fresh_process([=] {
      const Buffer stack(256_KiB);
      if (closes_descriptors) ::closefrom(3);
      run_on_stack(stack.bytes, fork_twice);
    });
  }
}

TEST(AsPrivate, AForkOnAStackFromMallocLosesNoWriteToTheRestOfItsBlock) {
  in_fresh_process([] {
    const Buffer stacks(32_MiB, 3);
    ASSERT_EQ(::mprotect(&stacks.bytes[page], page, PROT_NONE), 0);
    auto* const in_block = new (stacks.bytes.data()) std::atomic<std::uint64_t>(0);
    std::atomic<std::uint64_t> elsewhere = 0;
    {
      const std::jthread counting([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++elsewhere) ++*in_block;
      });
      ASSERT_TRUE(eventually([&] { return elsewhere != 0; }));
      run_on_stack(stacks.bytes.last(256_KiB), fork_twice);
    }
    EXPECT_EQ(*in_block, elsewhere);
    EXPECT_FALSE(is_writable(&stacks.bytes[page]));
    EXPECT_TRUE(is_all(stacks.bytes.subspan(2 * page, 16_MiB), 3));
    ASSERT_EQ(::madvise(&stacks.bytes[2 * page], page, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_all(stacks.bytes.subspan(2 * page, page), 0));
    ASSERT_EQ(::mprotect(&stacks.bytes[page], page, PROT_READ | PROT_WRITE), 0);
  });
}

TEST(AsPrivate, PagesMayBeMovedAwayOrUnmapped) {
  in_fresh_process([] {
    // Never freed, since it gets holes.
    const std::span block(static_cast<std::byte*>(std::aligned_alloc(page, 1_MiB)), 1_MiB);
    set_all(block, 3);
    auto* const moved =
        static_cast<std::byte*>(::mremap(&block[page], page, 2_MiB, MREMAP_MAYMOVE));
    ASSERT_NE(moved, MAP_FAILED);
    ASSERT_EQ(::munmap(&block[3 * page], page), 0);
    const auto check = [&] {
      EXPECT_TRUE(is_all({moved, page}, 3) && is_all({moved + page, 2_MiB - page}, 0));
      EXPECT_TRUE(is_all(block.first(page), 3) && is_all(block.subspan(4 * page), 3));
    };
    EXPECT_FALSE(is_writable(&block[3 * page]));
    check();
    in_fresh_process(check);
  });
}

TEST(AsPrivate, ALoopOverLargeBlocksLeavesOneThreadForAForkOrANamespace) {
  in_fresh_process([] {
    const auto loop = [] {
      for (int turn = 0; turn < 3; ++turn) set_all(Buffer(40_MiB).bytes.first(page), 1);
    };
    loop();
    in_fresh_process([] {});
    EXPECT_EQ(count_threads(), 1);
    loop();
    EXPECT_EQ(::unshare(CLONE_THREAD), 0);  // It fails if there is another thread.
    loop();
    EXPECT_EQ(::syscall(SYS_unshare, CLONE_THREAD), 0);
  });
}

TEST(AsPrivate, ThreadsWithLargeVariablesComeAndGo) {
  in_fresh_process([] {
    void* const touch = ::dlsym(::dlopen(LARGE_TLS_MODULE, RTLD_NOW), "touch_variable");
    ASSERT_NE(touch, nullptr);
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, 64_MiB);  // Too large for glibc to keep.
    for (int turn = 0; turn < 4; ++turn) {
      pthread_t thread{};
      ASSERT_EQ(::pthread_create(&thread, &attributes, reinterpret_cast<void* (*)(void*)>(touch),
                                 nullptr),
                0);
      ::pthread_join(thread, nullptr);
    }
  });
}

TEST(AsPrivate, PagesMayBeWipedForAChild) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    ASSERT_EQ(::madvise(&buffer.bytes[page], page, MADV_WIPEONFORK), 0);
    in_fresh_process([&] {
      EXPECT_TRUE(is_all(buffer.bytes.first(page), 3) && is_all(buffer.bytes.subspan(2 * page), 3));
      EXPECT_TRUE(is_all(buffer.bytes.subspan(page, page), 0));
    });
    EXPECT_TRUE(is_all(buffer.bytes, 3));
    ASSERT_EQ(::madvise(buffer.bytes.data(), 3 * page, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_all(buffer.bytes.first(3 * page), 0) &&
                is_all(buffer.bytes.subspan(3 * page), 3));
  });
}

TEST(AsPrivate, TheLoadersErrorIsKept) {
  in_fresh_process([] {
    ASSERT_EQ(::dlopen("no such library", RTLD_NOW), nullptr);
    std::free(::valloc(1));
    EXPECT_NE(::dlerror(), nullptr);
  });
}

TEST(AsPrivate, ItWorksWithoutDescriptorsAndWithoutFiles) {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE}) {
    in_fresh_process([=] {
      rlimit limit{};
      ::getrlimit(resource, &limit);
      const rlimit none{0, limit.rlim_max};
      ASSERT_EQ(::setrlimit(resource, &none), 0);
      const Buffer buffer(1_MiB, 1);
      ASSERT_EQ(::setrlimit(resource, &limit), 0);
      in_fresh_process([&] { EXPECT_TRUE(is_all(buffer.bytes, 1)); });
    });
  }
}

}  // namespace
}  // namespace test
