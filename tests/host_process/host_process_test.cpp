// Pools and channels in programs that do what they like with their process.

#include <fcntl.h>
#include <pthread.h>
#include <pinpool/checkpoint.hpp>

#include <sys/wait.h>
#include <csignal>
#include <thread>

#include "support/containers.hpp"
#include "support/crashes.hpp"
#include "support/daemon.hpp"

namespace test {
namespace {

/// Closes every file descriptor, and gives their numbers to files of the program's own.
class OwnFiles {
 public:
  OwnFiles() {
    ::closefrom(3);
    for (int& file : files_) {
      file = ::memfd_create("own", 0);
      EXPECT_EQ(::pwrite(file, bytes_.data(), bytes_.size(), 0), std::ssize(bytes_));
    }
  }

  [[nodiscard]] bool are_untouched() const {
    return std::ranges::all_of(files_, [&](int file) {
      std::string now(bytes_.size() + 1, '\0');
      return ::pread(file, now.data(), now.size(), 0) == std::ssize(bytes_) &&
             now.starts_with(bytes_) && ::lseek(file, 0, SEEK_CUR) == 0;
    });
  }

 private:
  std::string bytes_ = std::string(1_MiB, 'F');
  std::array<int, 24> files_{};
};

// LLVM's OpenMP runtime reads at an address where another process had one of its libraries.
TEST(HostProcess, APoolReservesNoAddressesWhereProcessesHaveTheirLibraries) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer decides which addresses there are";
  const auto in_libc = reinterpret_cast<std::intptr_t>(stdin);
  std::vector<Pool> pools;
  for (int turn = 0; turn < 20; ++turn) {
    pools.push_back(Pool::create({.size = 1_MiB, .max_size = 64_GiB}).value());
    const auto in_pool = reinterpret_cast<std::intptr_t>(pools.back().base());
    EXPECT_GT(std::abs(in_pool - in_libc), std::intptr_t{1} << 40U);
  }
}

TEST(HostProcess, AMemberThatClosesItsDescriptorsStaysAliveAndTouchesNoOtherFile) {
  Pool pool =
      Pool::create({.name = unique_name(), .size = 4_MiB, .max_size = 64_MiB, .auto_reclaim = true})
          .value();
  Receiver receiver = pool.receiver("q").value();
  receiver.descriptor().value();
  const Block mine = make_sealed(pool, 100_KiB);
  const Flag has_closed;
  const Flag has_reclaimed;
  Child child([&] {
    std::optional sender = pool.sender("q").value();
    std::optional block = make_sealed(pool, 100_KiB);
    const OwnFiles files;
    has_closed.raise();
    has_reclaimed.await();
    EXPECT_TRUE(is_sealed(block->data()));
    EXPECT_OK(sender->send(make_sealed(pool, 100)));
    EXPECT_FAILS(pool.allocate(32_MiB), system_error, "closed");
    EXPECT_FAILS(pool.trim(), system_error, "closed");
    EXPECT_EQ(pool.reclaim()->blocks, 0U);
    block.reset();
    sender.reset();
    {
      const Receiver closed = std::move(receiver);
    }
    {
      const Pool closed = std::move(pool);
    }
    EXPECT_TRUE(files.are_untouched());
  });
  has_closed.await();
  EXPECT_EQ(pool.reclaim()->blocks, 0U);
  EXPECT_EQ(pool.members()->back().state, MemberState::alive);
  EXPECT_OK(pool.trim());
  has_reclaimed.raise();
  EXPECT_TRUE(is_sealed(receiver.receive(60s).value().block().data()));
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(is_sealed(mine.data()));
  EXPECT_OK(pool.check());
}

TEST(HostProcess, AChildThatClosesItsDescriptorsBeforeJoiningIsToldSo) {
  Pool pool = Pool::create({.name = unique_name(), .size = 1_MiB}).value();
  Child child([&] {
    const OwnFiles files;
    EXPECT_FAILS(pool.allocate(100), system_error, "closed");
    {
      const Pool closed = std::move(pool);
    }
    EXPECT_TRUE(files.are_untouched());
  });
  EXPECT_TRUE(child.succeeds());
}

TEST(HostProcess, ADaemonKeepsTheNameWithoutUsingThePool) {
  const std::string name = unique_name();
  std::optional<Pool> pool;
  Daemon daemon(
      [&] {
        pool = Pool::create({.name = name, .size = 1_MiB}).value();
        pool->publish_root("table", share_sealed(*pool, 100)).value();
      },
      sleep_for_ever);
  EXPECT_FAILS(Pool::create({.name = name}), already_exists, name);
  EXPECT_TRUE(is_sealed(Pool::open(name).value().find_root("table").value().data()));
  daemon.kill();
  EXPECT_FAILS(Pool::open(name), not_found, name);
}

TEST(HostProcess, ADaemonTakesTheNameBackFromAParentThatClosedThePool) {
  const std::string name = unique_name();
  std::optional<Pool> pool;
  const Daemon daemon([&] { pool = Pool::create({.name = name, .size = 1_MiB}).value(); },
                      sleep_for_ever, [&] { pool.reset(); });
  EXPECT_OK(Pool::open(name, {.timeout = 60s}));
}

TEST(HostProcess, ADaemonThatClosesItsDescriptorsKeepsTheName) {
  const Volume volume;
  for (const std::string& name : {unique_name(), volume.socket()}) {
    for (const bool joins : {false, true}) {
      for (const bool parent_closes : {false, true}) {
        std::optional<Pool> pool;
        const Flag has_closed;
        const Flag was_opened;
        Daemon daemon(
            [&] {
              pool = Pool::create({.name = name, .size = 1_MiB}).value();
              pool->publish_root("table", share_sealed(*pool, 100)).value();
            },
            [&] {
              if (joins) pool->member_id().value();
              const OwnFiles files;
              has_closed.raise();
              was_opened.await();
              pool.reset();
              EXPECT_FAILS(Pool::open(name), not_found, name);
              EXPECT_TRUE(files.are_untouched());
            },
            [&] {
              if (parent_closes) pool.reset();
            });
        has_closed.await();
        for (int count = 0; count < 2; ++count) {
          Pool opened = Pool::open(name, {.timeout = parent_closes ? 60s : 0s}).value();
          EXPECT_TRUE(is_sealed(opened.find_root("table").value().data()));
        }
        was_opened.raise();
        EXPECT_TRUE(daemon.succeeds());
      }
    }
  }
}

TEST(HostProcess, ADaemonKeepsTheNameIfItClosesItsDescriptorsBetweenTwoForks) {
  const std::string name = unique_name();
  std::optional<Pool> pool;
  const Flag was_opened;
  Daemon first([&] { pool = Pool::create({.name = name, .size = 1_MiB}).value(); },
               [&] {
                 ::closefrom(3);
                 const bool is_second = ::fork() == 0;
                 EXPECT_EQ(::dup(STDERR_FILENO), 3);
                 if (is_second) was_opened.await();
               });
  EXPECT_TRUE(first.succeeds());
  EXPECT_OK(Pool::open(name));
  was_opened.raise();
  int status = -1;
  ::wait(&status);
  EXPECT_EQ(status, 0);
  EXPECT_FAILS(Pool::open(name), not_found, name);
}

TEST(HostProcess, ADaemonKeepsTheNameAfterACheckpoint) {
  const std::string name = unique_name();
  std::optional<Pool> pool;
  const Flag has_resumed;
  const Daemon daemon([&] { pool = Pool::create({.name = name, .size = 1_MiB}).value(); },
                      [&] {
                        checkpoint_event(CheckpointEvent::checkpoint).value();
                        checkpoint_event(CheckpointEvent::resume).value();
                        has_resumed.raise();
                        sleep_for_ever();
                      },
                      [&] { has_resumed.await(); });
  EXPECT_OK(Pool::open(name));
}

TEST(HostProcess, TakingOverANameOpensNoDescriptorOfTheDaemons) {
  const std::string name = unique_name();
  std::optional<Pool> pool;
  const Flag has_closed;
  const Flag was_opened;
  Daemon daemon([&] { pool = Pool::create({.name = name, .size = 1_MiB}).value(); },
                [&] {
                  ::closefrom(3);
                  has_closed.raise();
                  was_opened.await();
                  for (int number = 3; number < 64; ++number)
                    EXPECT_EQ(::dup(STDERR_FILENO), number);
                },
                [&] { has_closed.await(); });
  EXPECT_OK(Pool::open(name));
  was_opened.raise();
  EXPECT_TRUE(daemon.succeeds());
}

TEST(HostProcess, ADaemonThatChangesItsUserLeavesAPlainNameFree) {
  if (::geteuid() != 0) GTEST_SKIP() << "needs root";
  const std::string name = unique_name();
  std::optional<Pool> pool;
  const Flag has_changed;
  const Daemon daemon([&] { pool = Pool::create({.name = name, .size = 1_MiB}).value(); },
                      [&] {
                        require(::setresuid(alice, alice, alice), "setresuid");
                        has_changed.raise();
                        sleep_for_ever();
                      },
                      [&] { has_changed.await(); });
  EXPECT_TRUE(eventually([&] { return Pool::create({.name = name, .size = 1_MiB}).has_value(); }));
}

TEST(HostProcess, AnIdleChildDoesNotKeepTheNameOfAPoolThatItsParentHasClosed) {
  const std::string name = unique_name();
  std::optional pool = Pool::create({.name = name, .size = 1_MiB}).value();
  const Flag runs;
  const Child idle([&] {
    Child([] {}).wait();
    runs.raise();
    sleep_for_ever();
  });
  runs.await();
  pool.reset();
  EXPECT_OK(Pool::create({.name = name, .size = 1_MiB}));
  std::this_thread::sleep_for(300ms);
  EXPECT_FAILS(Pool::open(name), not_found, name);
}

TEST(HostProcess, AWaitingThreadCanBeCancelled) {
  if (is_sanitized) GTEST_SKIP() << "the sanitizers cannot follow a cancellation";
  Pool pool = make_pool(1_MiB);
  Receiver receiver = pool.receiver("empty").value();
  Sender sender = pool.sender("full", {.capacity = 1}).value();
  sender.send(bytes_of(1)).value();
  MemberWatch watch = pool.watch_members().value();
  Block taken = pool.allocate(512_KiB).value();
  std::array<std::function<void()>, 5> waits{
      [&] { (void)receiver.receive(); }, [&] { (void)sender.send(make_sealed(pool, 100)); },
      [&] { (void)pool.allocate(1_MiB, forever); }, [&] { (void)watch.next(); },
      [&] { (void)Pool::open(unique_name(), {.timeout = forever}); }};
  for (auto& wait : waits) {
    const auto run = [](void* body) -> void* {
      (*static_cast<std::function<void()>*>(body))();
      return nullptr;
    };
    pthread_t thread{};
    ASSERT_EQ(::pthread_create(&thread, nullptr, run, &wait), 0);
    std::this_thread::sleep_for(10ms);
    ::pthread_cancel(thread);
    void* outcome = nullptr;
    ::pthread_join(thread, &outcome);
    EXPECT_EQ(outcome, PTHREAD_CANCELED);
  }
  taken = Block();
  EXPECT_TRUE(is_all_free(pool));
}

TEST(HostProcess, EndsWithItsLastOwnThread) {
  if (is_sanitized) GTEST_SKIP() << "the sanitizers have threads of their own";
  const Flag has_worked;
  Child child([&] {
    // A thread that ends without unwinding through GoogleTest, and is its process's first.
    std::thread([&] {
      if (const pid_t process = ::fork(); process != 0) {
        int status = -1;
        ::waitpid(process, &status, 0);
        EXPECT_EQ(status, 0);
        return;
      }
      ::alarm(60);
      Pool& pool = until_death(Pool::create({.name = unique_name(), .size = 1_MiB}).value());
      std::thread([&] {
        std::this_thread::sleep_for(300ms);
        if (pool.allocate(100)) has_worked.raise();
      }).detach();
      ::pthread_exit(nullptr);
    }).join();
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(has_worked.is_raised());
}

TEST(HostProcess, MlockallCommitsNoMoreThanThePoolHas) {
  if (is_sanitized) GTEST_SKIP() << "the sanitizers ignore mlockall";
  if (::geteuid() != 0) GTEST_SKIP() << "needs root, to lock without limit";
  Child child([] {
    ASSERT_EQ(::mlockall(MCL_FUTURE), 0);
    Pool pool = Pool::create({.size = 8_MiB, .max_size = 4_GiB}).value();
    EXPECT_OK(pool.allocate(16_MiB));
    EXPECT_LT(read_field("/proc/self/status", "RssShmem:") * 1_KiB, 64_MiB);
  });
  EXPECT_TRUE(child.succeeds());
}

TEST(HostProcess, TimeInWhichTheWaiterWasStoppedDoesNotCount) {
  Pool pool = make_pool(1_MiB);
  Sender sender = pool.sender("q").value();
  const Flag waits;
  Child child([&] {
    Receiver receiver = pool.receiver("q").value();
    waits.raise();
    EXPECT_OK(receiver.receive(1500ms));
  });
  waits.await();
  std::this_thread::sleep_for(20ms);
  child.stop();
  std::this_thread::sleep_for(1600ms);
  child.resume();
  std::this_thread::sleep_for(50ms);
  sender.send(bytes_of(1)).value();
  EXPECT_TRUE(child.succeeds());
}

TEST(Timeouts, BoundTheWaitForAStoppedHolderOfTheLock) {
  // The test's own time limit ends it, if a call waits that long.
  Pool pool = Pool::create({.size = 1_MiB, .stall_timeout = std::chrono::hours(1)}).value();
  Child holder([&] {
    pool.member_id().value();
    signal_at(core::CrashPoint::lock_taken, SIGSTOP);
    (void)pool.allocate(100_KiB);
  });
  holder.wait_until_stopped();
  EXPECT_FAILS(pool.allocate(100_KiB, 10ms), timed_out, "may be stopped");
  EXPECT_FAILS(pool.allocate(100, 10ms), timed_out, "may be stopped");
}

TEST(Timeouts, TheLongestDurationsMeanForEver) {
  Pool pool = make_pool(1_MiB);
  Sender sender = pool.sender("q").value();
  Receiver receiver = pool.receiver("q").value();
  for (const TimeLimit longest :
       {TimeLimit(std::chrono::hours::max()), TimeLimit(std::chrono::seconds::max()),
        TimeLimit(std::chrono::milliseconds::max())}) {
    const std::jthread late([&] {
      std::this_thread::sleep_for(20ms);
      sender.send(bytes_of(1)).value();
    });
    EXPECT_OK(receiver.receive(longest));
  }
}

TEST(SharedEnd, ThreadsThatShareAnEndHearOfOneDeathAndOfNoDesertion) {
  Pool pool = make_pool(1_MiB);
  const Sender stays = pool.sender("q").value();
  Receiver receiver = pool.receiver("q").value();
  std::atomic<int> deaths = 0;
  const auto listen = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const auto message = receiver.receive(0s);
      if (message.status() != Status::peer_gone) continue;
      EXPECT_FAILS(message, peer_gone, "died");
      ++deaths;
    }
  };
  const std::array threads{std::jthread(listen), std::jthread(listen)};
  for (int count = 1; count <= 30; ++count) {
    dead_member(pool, [&] { until_death(pool.sender("q").value()); });
    ASSERT_TRUE(eventually([&] { return deaths == count; }));
  }
}

}  // namespace
}  // namespace test
