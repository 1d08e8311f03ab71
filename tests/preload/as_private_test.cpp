// What a program may expect of malloc. These tests pass with and without `pinpool run`.

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "preload/buffer.hpp"
#include "preload/early_handlers.h"

namespace test {
namespace {

/// Asks the kernel, which gives EFAULT where the program would get SIGSEGV.
bool is_writable(std::byte* address) {
  const int zeros = ::open("/dev/zero", O_RDONLY);
  const bool has_written = ::read(zeros, address, 1) == 1;
  ::close(zeros);
  return has_written;
}

TEST(AsPrivate, AChildOfForkHasACopyThatItMayResizeAndFree) {
  in_fresh_process([] {
    std::list<Buffer> buffers;
    for (const std::size_t size : {64_KiB, 1_MiB, 70_MiB}) buffers.emplace_back(size, 5);
    const Flag parent_has_written;
    Child child([&] {
      parent_has_written.await();
      for (const Buffer& each : buffers) {
        EXPECT_TRUE(is_all(each.bytes, 5));
        EXPECT_GE(::malloc_usable_size(each.bytes.data()), each.bytes.size());
        set_all(each.bytes, 7);
      }
      ASSERT_TRUE(buffers.front().resize(3_MiB));
      in_fresh_process([&] {
        for (const Buffer& each : buffers) EXPECT_TRUE(is_all(each.bytes.first(64_KiB), 7));
        buffers.clear();
      });
      buffers.clear();
    });
    for (const Buffer& each : buffers) set_all(each.bytes, 6);
    parent_has_written.raise();
    EXPECT_TRUE(child.succeeds());
    for (const Buffer& each : buffers) EXPECT_TRUE(is_all(each.bytes, 6));
  });
}

TEST(AsPrivate, SoHasAChildThatSkipsTheHandlers) {
  using Body = int (*)(void*);
  static constexpr auto run_in_child = [](long child, Body body, void* argument) {
    if (child == 0) ::_exit(body(argument));
    return static_cast<pid_t>(child);
  };
  const std::array<pid_t (*)(Body, void*), 3> starters{
      [](Body body, void* argument) { return run_in_child(::_Fork(), body, argument); },
      [](Body body, void* argument) {
        return run_in_child(::syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), body, argument);
      },
      [](Body body, void* argument) {
        const Buffer stack(1_MiB);
        return ::clone(body, std::to_address(stack.bytes.end()), SIGCHLD, argument);
      }};
  struct Scene {
    Buffer buffer{70_MiB, 5};
    Flag parent_has_freed;
  };
  const Body check = [](void* argument) {
    Scene& scene = *static_cast<Scene*>(argument);
    scene.parent_has_freed.await();
    return scene.buffer.resize(71_MiB) && is_all(scene.buffer.bytes.first(70_MiB), 5) ? 0 : 1;
  };
  for (const auto start : starters) {
    in_fresh_process([&] {
      for (int turn = 0; turn < 2; ++turn) {
        Scene scene;
        const pid_t child = start(check, &scene);
        EXPECT_TRUE(is_all(scene.buffer.bytes, 5));
        set_all(scene.buffer.bytes, 6);
        ASSERT_TRUE(scene.buffer.resize(1));
        scene.parent_has_freed.raise();
        int status = -1;
        ASSERT_EQ(::waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
      }
    });
  }
}

TEST(AsPrivate, ASignalHandlerMayForkSoWhileItsThreadIsInTheNextAllocator) {
  in_fresh_process([] {
    const Buffer buffer(256_KiB, 5);
    static const std::span<std::byte> bytes = buffer.bytes;
    static std::atomic<int> good_children = 0;
    static std::atomic<int> children = 0;
    std::signal(SIGUSR1, [](int) {
      const pid_t child = ::_Fork();
      if (child == 0) ::_exit(bytes.back() == std::byte{5} ? 0 : 1);
      int status = -1;
      ::waitpid(child, &status, 0);
      good_children += status == 0 ? 1 : 0;
      ++children;
    });
    const std::jthread signaller([target = ::pthread_self()] {
      for (int sent = 0; sent < 50; ++sent) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        ::pthread_kill(target, SIGUSR1);
        while (children == sent) std::this_thread::yield();
      }
    });
    // Too large for glibc's thread cache, so each call locks the arena.
    while (children < 50) std::free(std::calloc(1, 2000));
    EXPECT_EQ(good_children, 50);
  });
}

TEST(AsPrivate, TheHandlersOfAnEarlierLibraryWriteToTheRightProcess) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 0);
    write_at_forks(reinterpret_cast<char*>(buffer.bytes.data()));
    in_fresh_process([&] {
      EXPECT_EQ(buffer.bytes[0], std::byte{1});
      EXPECT_EQ(buffer.bytes[1], std::byte{2});
    });
    EXPECT_EQ(buffer.bytes[1], std::byte{0});
  });
}

TEST(AsPrivate, AChildHasTheBlocksThatOtherThreadsAllocateDuringTheFork) {
  in_fresh_process([] {
    const Buffer slow_to_copy(16_MiB, 1);
    std::atomic<void*> latest = nullptr;
    const std::jthread allocating([&](const std::stop_token& stop) {
      std::mt19937 random(1);  // NOLINT(cert-*,bugprone-random-generator-seed): seeded on purpose
      while (!stop.stop_requested())
        std::free(latest.exchange(std::malloc(64_KiB << random() % 8)));
    });
    ASSERT_TRUE(eventually([&] { return latest != nullptr; }));
    for (int turn = 0; turn < 30; ++turn) {
      in_fresh_process([&] {
        std::memset(latest, 2, 64_KiB);
        std::free(latest);
      });
    }
  });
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

TEST(AsPrivate, SuchAForkLosesNoWriteToTheRestOfTheStacksBlock) {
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

TEST(AsPrivate, JemallocsOwnCallsTakeABlockOfMalloc) {
  const auto find = []<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
  };
  void* (*mallocx)(std::size_t, int) = nullptr;
  void* (*rallocx)(void*, std::size_t, int) = nullptr;
  std::size_t (*xallocx)(void*, std::size_t, std::size_t, int) = nullptr;
  void (*sdallocx)(void*, std::size_t, int) = nullptr;
  find(mallocx, "mallocx");
  find(rallocx, "rallocx");
  find(xallocx, "xallocx");
  find(sdallocx, "sdallocx");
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
