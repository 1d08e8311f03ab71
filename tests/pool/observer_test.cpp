#include <csignal>

#include "pool/naming/handshake.hpp"
#include "pool/opening/observer.hpp"
#include "pool/state/handles.hpp"
#include "support/worker.hpp"

namespace test {
namespace {

pool::Observer observe(Pool& pool) {
  const os::Descriptor exported(pool.export_descriptor().value());
  return pool::Observer::attach(pool::import_files(exported.get()).value()).value();
}

TEST(Observer, NeverSeesCorruptionInAPoolAtWork) {
  Pool pool = Pool::create({.size = 256_KiB, .max_size = 64_MiB}).value();
  const Survivor survivor(pool);
  const pool::Observer observer = observe(pool);
  for (unsigned round = 0; round < (is_sanitized ? 4U : 40U); ++round) {
    const Flag started;
    Child worker([&] {
      Worker work(pool, survivor, nullptr, round);
      for (started.raise(); !HasFailure();) work.step();
    });
    started.await();
    for (int look = 0; look < 50; ++look) {
      const auto verdict = observer.check(0s);
      ASSERT_TRUE(verdict || verdict.status() == Status::busy) << verdict.error().message();
      ASSERT_GE(observer.survey().live.blocks, 6U);
    }
    worker.kill();
    ASSERT_TRUE(worker.was_killed());
    pool.reclaim({.cancel_tickets = true, .end_quarantine = true}).value();
    // The survivor's agent also sweeps after a death, and may have the heap's lock just now.
    ASSERT_OK(observer.check(60s));
  }
}

TEST(Observer, DoesNotKeepTheNameAlive) {
  const std::string name = unique_name();
  std::optional<Pool> pool = Pool::create({.name = name, .size = 1_MiB}).value();
  const auto looker = std::make_unique<pool::Name>(name, pool::Name::Purpose::observe);
  ASSERT_OK(looker->fetch({}, 60s));
  pool.reset();
  EXPECT_OK(Pool::create({.name = name, .size = 1_MiB}));
}

TEST(Observer, LeavesADeadMembersChangeForTheMembersToMend) {
  Pool pool = make_pool(1_MiB);
  dead_member(pool, [&] {
    signal_at(core::CrashPoint::journal_stored, SIGKILL);
    allocate(pool, 100_KiB);
  });
  EXPECT_FAILS(observe(pool).check(forever), busy, "died while it changed the heap");
  EXPECT_OK(pool.check());
  EXPECT_OK(observe(pool).check(60s));
}

}  // namespace
}  // namespace test
