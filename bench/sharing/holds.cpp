#include <benchmark/benchmark.h>
#include <pinpool/pinpool.h>
#include <sys/single_threaded.h>
#include <pinpool/pinpool.hpp>

#include "harness/harness.hpp"
#include "harness/table.hpp"

// This process keeps the block alive, and the workers are other members. So each of their holds is
// their first on the block, and each drop their last.

namespace bench {
namespace {

using namespace pinpool::literals;

constexpr std::size_t pairs = 500'000;
constexpr std::size_t block_size = 64;

template <class Pair>
double time_pairs(unsigned parties, Workers workers, const Pair& pair) {
  const Shared<Barrier> barrier;
  const auto work = [&](unsigned) {
    return time_passes(pairs, *barrier, parties, [&] {
      if (workers == Workers::threads && __libc_single_threaded != 0) {
        throw std::runtime_error("std::shared_ptr would count without atomics");
      }
      for (std::size_t done = 0; done < pairs; ++done) pair();
    });
  };
  return run(parties, work, workers);
}

double shared_pointers(unsigned threads) {
  const auto kept = std::make_shared<std::array<std::byte, block_size>>();
  return time_pairs(threads, Workers::threads, [&] {
    const auto copy = kept;  // NOLINT(performance-unnecessary-copy-initialization): it is the work
    benchmark::DoNotOptimize(copy->data());
  });
}

double cpp_holds(unsigned processes) {
  auto pool = pinpool::Pool::create({.size = 1_MiB}).value();
  const pinpool::Hold kept = pool.share(pool.allocate(block_size).value()).value();
  return time_pairs(processes, Workers::processes, [&pool, block = kept.reference()] {
    const auto hold = pool.hold(block);
    benchmark::DoNotOptimize(hold.value().data());
  });
}

double c_holds(unsigned processes) {
  pinpool_pool* pool = nullptr;
  require_ok(pinpool_pool_create("shared", "size=1MiB", &pool));
  const std::unique_ptr<pinpool_pool, void (*)(pinpool_pool*)> closer(pool, pinpool_pool_close);
  pinpool_held kept;
  require_ok(pinpool_share(pool, pinpool_alloc(pool, block_size, 0), block_size, &kept));
  return time_pairs(processes, Workers::processes, [pool, block = kept.reference] {
    pinpool_held held;
    require_ok(pinpool_hold(pool, block, &held));
    benchmark::DoNotOptimize(held.block);
    require_ok(pinpool_drop(pool, block));
  });
}

Row row(std::string key, std::string work, double (*holds)(unsigned), unsigned workers) {
  return {.key = std::move(key),
          .work = std::move(work),
          .unit = "ns",
          .pinpool = [=] { return holds(workers); },
          .peer_name = "shared_ptr",
          .peer = [=] { return shared_pointers(workers); },
          .target = 2};
}

}  // namespace

std::vector<Row> hold_rows() {
  return {row("hold_c", "hold and drop, C", c_holds, 1),
          row("hold_cpp", "hold and drop, C++", cpp_holds, 1),
          row("hold_c_2", "hold and drop, C, 2 processes on one block", c_holds, 2),
          row("hold_cpp_2", "hold and drop, C++, 2 processes on one block", cpp_holds, 2)};
}

}  // namespace bench
