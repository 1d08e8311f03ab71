#include <sys/wait.h>
#include <pinpool/pinpool.hpp>

#include <csignal>

#include "harness/harness.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

using namespace pinpool::literals;

constexpr std::size_t block_size = 256;

struct Scene {
  std::size_t pool_size = 0;
  /// The victim owns this many blocks and has as many holds: half on blocks that it alone holds,
  /// and half on the survivor's.
  std::size_t items = 0;
  /// The survivor has this many more blocks, and as many more shared ones.
  std::size_t crowd = 0;
  /// The survivor's blocks that the victim holds lie all over the crowd, instead of side by side.
  bool is_scattered = false;
};

pinpool::Reference share_one(pinpool::Pool& pool) {
  return pool.share(pool.allocate(block_size).value()).value().release();
}

void own_one(pinpool::Pool& pool) { (void)pool.allocate(block_size).value().release(); }

/// Returns the blocks for the victim to hold.
std::vector<pinpool::Reference> fill_as_survivor(pinpool::Pool& pool, const Scene& scene) {
  std::vector<pinpool::Reference> common(scene.items / 2);
  const auto add_to_crowd = [&](std::size_t count) {
    for (; count != 0; --count) {
      own_one(pool);
      share_one(pool);
    }
  };
  for (pinpool::Reference& block : common) {
    block = share_one(pool);
    if (scene.is_scattered) add_to_crowd(scene.crowd / common.size());
  }
  if (!scene.is_scattered) add_to_crowd(scene.crowd);
  return common;
}

/// Nanoseconds for each of the victim's blocks and holds.
double time_reclaim(const Scene& scene) {
  auto pool = pinpool::Pool::create({.size = scene.pool_size}).value();
  const auto common = fill_as_survivor(pool, scene);
  const Shared<pinpool::MemberId> member;
  const pid_t victim = start_process([&] {
    for (const pinpool::Reference block : common) {
      (void)pool.hold(block).value().release();
      share_one(pool);
      own_one(pool);
      own_one(pool);
    }
    *member = pool.member_id().value();
    ::raise(SIGKILL);
  });
  ::waitpid(victim, nullptr, 0);

  const auto start = std::chrono::steady_clock::now();
  const pinpool::Reclaimed reclaimed = pool.reclaim(*member).value();
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  if (reclaimed.holds != scene.items || reclaimed.blocks != scene.items + scene.items / 2) {
    throw std::runtime_error("the reclaim did not find just what the victim had");
  }
  return time.count() / static_cast<double>(2 * scene.items);
}

Row row(std::string key, std::string work, Scene scene, std::string peer_name, Scene peer) {
  const auto measure = [](Scene each) {
    return [each] { return run(1, [&](unsigned) { return time_reclaim(each); }); };
  };
  return {.key = std::move(key),
          .work = std::move(work),
          .unit = "ns/item",
          .pinpool = measure(scene),
          .peer_name = std::move(peer_name),
          .peer = measure(peer),
          .target = 2,
          .repetitions = 11};
}

}  // namespace

std::vector<Row> reclaim_rows() {
  constexpr Scene alone{.pool_size = 4_MiB, .items = 1000};
  constexpr std::size_t crowd = 2'000'000;
  return {row("reclaim_many", "reclaim 100,000 blocks and holds", {128_MiB, 100'000}, "with 10,000",
              {128_MiB, 10'000}),
          row("reclaim_crowded", "reclaim 1,000 blocks and holds in a full 1 GiB pool",
              {1_GiB, alone.items, crowd}, "alone in 4 MiB", alone),
          row("reclaim_scattered", "reclaim 1,000 blocks and holds scattered over that pool",
              {1_GiB, alone.items, crowd, true}, "alone in 4 MiB", alone),
          row("reclaim_scattered_many", "reclaim 10,000 blocks and holds scattered over that pool",
              {1_GiB, 10'000, crowd, true}, "with 1,000", {1_GiB, alone.items, crowd, true})};
}

}  // namespace bench
