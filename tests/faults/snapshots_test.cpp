#include "support/snapshots.hpp"
#include "faults/trial.hpp"

namespace test {
namespace {

Pool pool_with_blocks() {
  Pool pool = make_pool(2_MiB);
  for (const std::size_t size : {100_KiB, 1_KiB, 10_KiB}) allocate_filled(pool, size);
  return pool;
}

Picture picture_in(const std::string& file) {
  Pool restored = Pool::create({.restore = file}).value();
  return picture_of(restored);
}

TEST(FailedCall, InSavingANewSnapshot) {
  fail_each_call([](Trial& trial) {
    const std::string file = trial.path("snapshot");
    Pool pool = pool_with_blocks();
    trial.run([&]() -> Result<> {
      const auto saved = pool.snapshot(file, {.sync = false});
      trial.spare([&] {
        EXPECT_EQ(std::filesystem::exists(file), saved.has_value());
        if (saved) EXPECT_TRUE(picture_in(file) == picture_of(pool));
      });
      PINPOOL_TRY(saved);
      return {};
    });
  });
}

TEST(FailedCall, InReplacingASnapshotThroughALink) {
  fail_each_call([](Trial& trial) {
    const std::string file = trial.path("snapshot");
    const std::string link = trial.path("link");
    Pool pool = pool_with_blocks();
    pool.snapshot(file, {.sync = false}).value();
    std::filesystem::create_symlink(file, link);
    const Picture older = picture_of(pool);
    allocate_filled(pool, 100);
    trial.run([&]() -> Result<> {
      const auto saved = pool.snapshot(link);
      trial.spare([&] {
        const Picture found = picture_in(file);
        EXPECT_TRUE(found == picture_of(pool) || (!saved && found == older));
        EXPECT_TRUE(std::filesystem::is_symlink(link));
      });
      PINPOOL_TRY(saved);
      return {};
    });
  });
}

TEST(FailedCall, InRestoringASnapshot) {
  fail_each_call([](Trial& trial) {
    const PoolOptions options{.name = unique_name(), .restore = trial.path("snapshot")};
    Pool pool = pool_with_blocks();
    pool.snapshot(*options.restore, {.sync = false}).value();
    trial.run([&]() -> Result<> {
      auto restored = Pool::create(options);
      PINPOOL_TRY(restored);
      trial.spare([&] { EXPECT_TRUE(picture_of(*restored) == picture_of(pool)); });
      return restored->check();
    });
  });
}

}  // namespace
}  // namespace test
