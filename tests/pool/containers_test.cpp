#include "support/containers.hpp"

#include <sched.h>
#include <sys/mount.h>

#include <csignal>

#include "os/descriptor.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

struct Isolation {
  const char* name;
  int kinds;
};

void cover(const fs::path& directory) {
  require(::mount("none", directory.c_str(), "tmpfs", 0, nullptr), "mount");
}

/// A process in namespaces of its own. With a mount namespace, it has the volume only elsewhere.
class Container {
 public:
  Container(int kinds, const Volume& volume, const std::function<void(std::string)>& body)
      : runtime_([&] {
          enter_namespaces(kinds);
          const bool has_mounts = (kinds & CLONE_NEWNS) != 0;
          if (has_mounts) {
            require(::mount(volume.path().c_str(), elsewhere_.path().c_str(), nullptr, MS_BIND,
                            nullptr),
                    "mount");
            cover(volume.path());
          }
          Child first([&] {
            EXPECT_EQ(::getpid() == 1, (kinds & CLONE_NEWPID) != 0);
            body(has_mounts ? elsewhere_.socket() : volume.socket());
            if (!testing::Test::HasFailure()) ready_.raise();
            sleep_for_ever();
          });
          doomed_.await();
          first.kill();
          EXPECT_TRUE(first.was_killed());
        }) {}

  /// Waits for the body to succeed, and kills its process.
  void kill() {
    ready_.await();
    doomed_.raise();
    EXPECT_TRUE(runtime_.succeeds());
  }

 private:
  Volume elsewhere_;
  Flag ready_;
  Flag doomed_;
  Child runtime_;
};

void send_stamped(Pool& pool, Sender& sender, std::uint64_t seed) {
  Block block = pool.allocate(5000).value();
  stamp(block.bytes(), seed);
  sender.send(std::move(block)).value();
}

class Containers : public testing::TestWithParam<Isolation> {};
INSTANTIATE_TEST_SUITE_P(
    , Containers,
    testing::Values(Isolation{"user", 0}, Isolation{"network", CLONE_NEWNET},
                    Isolation{"pid", CLONE_NEWPID}, Isolation{"mount", CLONE_NEWNS},
                    Isolation{"all", CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS}),
    [](const auto& isolation) { return isolation.param.name; });

TEST_P(Containers, ExchangeBlocksAndReclaimAfterADeath) {
  const int kinds = GetParam().kinds;
  SKIP_UNLESS_NAMESPACES(kinds);
  const Volume volume;
  as_ordinary_user([&] {
    std::optional<Pool> pool;  // Each process fills its own, and keeps it until it is killed.
    std::optional<Sender> sender;
    Container creator(kinds, volume, [&](const std::string& path) {
      pool = Pool::create({.name = path, .size = 1_MiB}).value();
      sender = pool->sender("first").value();
      send_stamped(*pool, *sender, 1);
      allocate(*pool, 100_KiB);
    });
    Container relay(kinds, volume, [&](const std::string& path) {
      pool = Pool::open(path, {.timeout = 60s}).value();
      auto message = pool->receiver("first")->receive(60s).value();
      sender = pool->sender("second").value();
      sender->send(std::move(message.block())).value();
      allocate(*pool, 100);
    });
    pool = Pool::open(volume.socket(), {.timeout = 60s}).value();
    auto receiver = pool->receiver("second").value();
    EXPECT_TRUE(has_stamp(receiver.receive(60s).value().block().bytes(), 1));
    EXPECT_EQ(pool->reclaim()->blocks, 0U);
    creator.kill();
    EXPECT_EQ(pool->reclaim()->bytes, 100_KiB);
    relay.kill();
    EXPECT_EQ(receiver.receive(60s).status(), Status::peer_gone);
    EXPECT_EQ(pool->reclaim()->blocks, 1U);
    EXPECT_TRUE(is_all_free(*pool));
  });
}

TEST_P(Containers, TakeOverAStaleSocketButNoLiveOne) {
  const int kinds = GetParam().kinds;
  SKIP_UNLESS_NAMESPACES(kinds);
  const Volume volume;
  as_ordinary_user([&] {
    Child creator([&] {
      signal_at(core::CrashPoint::growth_committed, SIGSTOP);
      EXPECT_OK(Pool::create({.name = volume.socket(), .size = 1_MiB}));
    });
    creator.wait_until_stopped();
    Container(kinds, volume, [](const std::string& path) {
      EXPECT_FAILS(Pool::create({.name = path}), already_exists, path);
    }).kill();
    creator.kill();
    std::optional<Pool> pool;
    Container successor(kinds, volume, [&](const std::string& path) {
      pool = Pool::create({.name = path, .size = 2_MiB}).value();
    });
    EXPECT_EQ(Pool::open(volume.socket(), {.timeout = 60s}).value().size(), 2_MiB);
    successor.kill();
  });
}

TEST(Namespaces, AnAbstractNameStopsAtTheNetworkNamespace) {
  SKIP_UNLESS_NAMESPACES(CLONE_NEWNET);
  as_ordinary_user([] {
    enter_namespaces(0);
    const std::string name = unique_name();
    const Pool pool = Pool::create({.name = name, .size = 1_MiB}).value();
    Child child([&] {
      EXPECT_OK(Pool::open(name));
      require(::unshare(CLONE_NEWNET), "unshare");
      EXPECT_FAILS(Pool::open(name), not_found, "use a path");
      EXPECT_OK(Pool::create({.name = name, .size = 1_MiB}));
    });
    EXPECT_TRUE(child.succeeds());
  });
}

TEST(Namespaces, AMemberElsewhereLeavesWhatIsAtTheStoredPathAlone) {
  SKIP_UNLESS_NAMESPACES(CLONE_NEWNS);
  const Volume volume;
  const std::string path = volume.socket();
  as_ordinary_user([&] {
    // First, since a process with threads cannot enter a user namespace.
    enter_namespaces(CLONE_NEWNS);
    Pool inherited = Pool::create({.name = path, .size = 1_MiB}).value();
    Child child([&] {
      require(::unshare(CLONE_NEWNS), "unshare");
      cover(volume.path());
      const CapturedLog log;
      EXPECT_OK(inherited.allocate(1));
      const Pool beside_nothing = join(inherited);
      EXPECT_EQ(volume.count_files(), 0U);
      EXPECT_TRUE(log.has("is not the directory in which the pool was made"));

      std::optional<Pool> unrelated = Pool::create({.name = path, .size = 2_MiB}).value();
      const Pool beside_a_pool = join(inherited);
      EXPECT_EQ(Pool::open(path).value().size(), 2_MiB);
      unrelated.reset();
      const Pool beside_a_stale_socket = join(inherited);
      EXPECT_FAILS(Pool::open(path, {.timeout = 250ms}), not_found, "nobody listens");
    });
    EXPECT_TRUE(child.succeeds());
  });
}

TEST(Namespaces, AnUnmappedUserProvesNothing) {
  SKIP_UNLESS_NAMESPACES(0);
  const Volume volume;
  as_ordinary_user([&] {
    const Flag created;
    const Child creator([&] {
      require(::unshare(CLONE_NEWUSER), "unshare");
      const Pool pool = Pool::create({.name = volume.socket(),
                                      .size = 1_MiB,
                                      .allow_users = std::vector{::geteuid()},
                                      .allow_groups = std::vector{::getegid()}})
                            .value();
      created.raise();
      sleep_for_ever();
    });
    created.await();
    EXPECT_FAILS(Pool::open(volume.socket(), {.stall_timeout = 2s}), permission_denied,
                 "cannot be told from the member's user namespace");

    const std::string path = volume.path() / "outside";
    const os::Descriptor descriptor(make_pool(1_MiB).export_descriptor().value());
    const Flag is_named;
    Child joiner([&] {
      require(::unshare(CLONE_NEWUSER), "unshare");
      is_named.await();
      const OpenOptions trusting{.allow_users = std::vector{::geteuid()},
                                 .allow_groups = std::vector{::getegid()}};
      EXPECT_FAILS(Pool::open(path, trusting), permission_denied, "does not map");
      EXPECT_FAILS(Pool::open_descriptor(descriptor.get(), trusting), permission_denied,
                   "does not map");
    });
    const Pool pool = Pool::create({.name = path, .size = 1_MiB}).value();
    is_named.raise();
    EXPECT_TRUE(joiner.succeeds());
  });
}

}  // namespace
}  // namespace test
