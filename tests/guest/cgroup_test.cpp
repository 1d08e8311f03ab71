// Needs the guest of tools/run-in-guest: root, and a cgroup2 hierarchy of its own.

#include <filesystem>
#include <fstream>

#include "support/pools.hpp"

namespace test {
namespace {

const std::filesystem::path cgroups = "/sys/fs/cgroup";

/// Runs `body` in a process of a new cgroup, and kills that process.
void run_in_cgroup(const char* group, const std::function<void()>& body) {
  std::ofstream(cgroups / "cgroup.subtree_control") << "+memory";
  std::filesystem::create_directory(cgroups / group);
  Child child([&] {
    ASSERT_TRUE(std::ofstream(cgroups / group / "cgroup.procs") << ::getpid() << std::flush);
    body();
    die();
  });
  ASSERT_TRUE(child.was_killed());
}

/// The margin is for the bookkeeping. The kernel updates these figures lazily.
testing::AssertionResult pays(const char* group, std::size_t bytes) {
  std::size_t charged = 0;
  const bool matches = eventually([&] {
    charged = read_field(cgroups / group / "memory.stat", "shmem");
    return charged + 1_MiB >= bytes && charged <= bytes + 2_MiB;
  });
  return testing::AssertionResult(matches) << group << " pays for " << charged << " bytes";
}

TEST(Cgroup, WhoeverCommitsThePagesPaysAlsoAfterItHasGone) {
  const std::string name = unique_name();
  const Flag joined;
  std::optional<Pool> pool;
  Child keeper([&] {
    pool = Pool::open(name, {.timeout = 60s}).value();
    joined.raise();
    sleep_for_ever();
  });
  run_in_cgroup("creator", [&] {
    pool = Pool::create({.name = name, .size = 32_MiB, .max_size = 48_MiB}).value();
    joined.await();
  });
  EXPECT_TRUE(pays("creator", 32_MiB));

  run_in_cgroup("writer", [&] {
    pool = Pool::open(name).value();
    std::memset(pool->allocate(32_MiB).value().data(), 1, 32_MiB);
  });
  run_in_cgroup("grower", [&] { EXPECT_OK(Pool::open(name)->allocate(48_MiB)); });
  EXPECT_TRUE(pays("grower", 16_MiB));
  EXPECT_TRUE(pays("creator", 32_MiB));
  EXPECT_TRUE(pays("writer", 0));

  run_in_cgroup("recommitter", [&] {
    pool = Pool::open(name).value();
    EXPECT_EQ(pool->trim().value(), 48_MiB);
    allocate(*pool, 24_MiB);
  });
  EXPECT_TRUE(pays("recommitter", 24_MiB));
  EXPECT_TRUE(pays("creator", 0));
  EXPECT_TRUE(pays("grower", 0));

  keeper.kill();
  EXPECT_TRUE(pays("recommitter", 0));
}

}  // namespace
}  // namespace test
