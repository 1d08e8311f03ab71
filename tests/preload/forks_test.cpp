// What a child finds of its parent's blocks. These tests pass with and without `pinpool run`.

#include <malloc.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "preload/buffer.hpp"
#include "preload/early_handlers.h"

namespace test {
namespace {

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

TEST(AsPrivate, AChildThatSkipsTheHandlersHasACopyToo) {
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

/// Interrupts `work` 50 times with a handler that forks, or until a fork is refused if one may be.
/// Each child must find its copy of a block. The handler uses a sigaltstack if there is one.
void fork_in_signal_handlers(void (*work)(), bool may_be_refused = false) {
  const Buffer buffer(256_KiB, 5);
  static const std::span<std::byte> bytes = buffer.bytes;
  static std::atomic<int> good_children = 0;
  static std::atomic<int> refusals = 0;
  static std::atomic<int> attempts = 0;
  struct sigaction action{};
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_handler = [](int) {
    const pid_t child = ::_Fork();
    if (child == 0) ::_exit(bytes.back() == std::byte{5} ? 0 : 1);
    int status = -1;
    if (child > 0) ::waitpid(child, &status, 0);
    good_children += status == 0 ? 1 : 0;
    refusals += child < 0 && errno == EAGAIN ? 1 : 0;
    ++attempts;
  };
  ASSERT_EQ(::sigaction(SIGUSR1, &action, nullptr), 0);
  const auto goes_on = [] { return attempts < 50 && refusals == 0; };
  {
    const std::jthread signaller([&, target = ::pthread_self()] {
      for (int sent = 0; goes_on(); ++sent) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        ::pthread_kill(target, SIGUSR1);
        while (attempts == sent) std::this_thread::yield();
      }
    });
    while (goes_on()) work();
  }
  EXPECT_EQ(good_children + (may_be_refused ? refusals.load() : 0), attempts);
}

/// Too large for glibc's thread cache, so each call locks the arena.
void use_next_allocator() { std::free(std::calloc(1, 2000)); }

void fork_and_wait(pid_t (*fork)()) {
  const pid_t child = fork();
  if (child == 0) ::_exit(0);
  ::waitpid(child, nullptr, 0);
}

TEST(AsPrivate, AForkInASignalHandlerMayInterruptTheNextAllocator) {
  in_fresh_process([] { fork_in_signal_handlers(use_next_allocator); });
}

TEST(AsPrivate, ASignalHandlerThatForksMayHaveItsStackFromMalloc) {
  for (int turn = 0; turn < 5; ++turn) {
    in_fresh_process([] {
      const Buffer block(256_KiB);
      const stack_t stack{.ss_sp = block.bytes.data(), .ss_flags = 0, .ss_size = 256_KiB};
      ASSERT_EQ(::sigaltstack(&stack, nullptr), 0);
      fork_in_signal_handlers(use_next_allocator);
    });
  }
}

TEST(AsPrivate, AForkInASignalHandlerEndsThoughAnotherForkWaitsForTheAllocator) {
  if (!is_allocator_glibcs()) GTEST_SKIP() << "once is enough, since it takes five seconds";
  in_fresh_process([] {
    const std::jthread forking([](const std::stop_token& stop) {
      while (!stop.stop_requested()) fork_and_wait(::fork);
    });
    fork_in_signal_handlers(use_next_allocator, true);
  });
}

TEST(AsPrivate, AForkThatInterruptsALargeAllocationGivesACopyOrAnError) {
  in_fresh_process([] { fork_in_signal_handlers([] { std::free(std::malloc(1_MiB)); }, true); });
}

TEST(AsPrivate, AChildMayReturnFromTheSignalHandlerThatForkedIt) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 5);
    static volatile std::sig_atomic_t is_child = 0;
    static volatile std::sig_atomic_t has_ended = 0;
    static volatile std::sig_atomic_t has_crashed = 0;
    std::signal(SIGALRM, [](int) {
      const pid_t child = ::fork();
      int status = 0;
      if (child > 0) ::waitpid(child, &status, 0);
      is_child = child == 0 ? 1 : 0;
      if (status != 0) has_crashed = 1;
      has_ended = 1;
    });
    for (int turn = 0; turn < 100; ++turn) {
      has_ended = 0;
      ::ualarm(200, 0);
      while (has_ended == 0) (void)::malloc_usable_size(buffer.bytes.data());
      if (is_child != 0) ::_exit(is_all(buffer.bytes, 5) ? 0 : 1);
    }
    EXPECT_FALSE(has_crashed);
  });
}

TEST(AsPrivate, AForkInASignalHandlerMayInterruptAnotherFork) {
  in_fresh_process([] { fork_in_signal_handlers([] { fork_and_wait(::_Fork); }); });
}

TEST(AsPrivate, ParentAndChildKeepTheirSignalMask) {
  const auto has_own_mask = [] {
    sigset_t mask;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return ::sigismember(&mask, SIGUSR1) == 1 && ::sigismember(&mask, SIGUSR2) == 0;
  };
  for (pid_t (*const fork)() : {::fork, ::_Fork}) {
    in_fresh_process([&] {
      sigset_t mask;
      ::sigemptyset(&mask);
      ::sigaddset(&mask, SIGUSR1);
      ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
      const Buffer buffer(1_MiB, 5);
      const pid_t child = fork();
      if (child == 0) ::_exit(has_own_mask() ? 0 : 1);
      int status = -1;
      ASSERT_EQ(::waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
      EXPECT_TRUE(has_own_mask());
    });
  }
}

TEST(AsPrivate, AProbeForClone3GetsTheKernelsError) {
  for (const long address : {0L, 8L}) {
    EXPECT_EQ(::syscall(SYS_clone3, address, 64), -1);
    EXPECT_TRUE(errno == EFAULT || errno == ENOSYS) << errno;  // Containers give the second.
  }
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

}  // namespace
}  // namespace test
