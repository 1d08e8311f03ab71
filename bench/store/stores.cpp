#include <benchmark/benchmark.h>
#include <pinpool/pinpool.hpp>

#include <cstring>
#include <list>
#include <random>
#include <thread>
#include <unordered_map>

#include "crowds/crowd.hpp"
#include "harness/harness.hpp"
#include "harness/table.hpp"
#include "store/lmdb.hpp"

namespace bench {
namespace {

using namespace pinpool::literals;

constexpr std::size_t entry_count = 1'000'000;
constexpr std::size_t value_size = 256;
constexpr std::size_t gets_per_pass = 100'000;

/// 32 bytes that look random, as a digest would.
class DigestKey {
 public:
  explicit DigestKey(std::uint64_t number) {
    for (std::uint64_t& word : words_) word = number = (number + 1) * 0x9E3779B97F4A7C15U;
  }
  operator std::string_view() const {
    return {reinterpret_cast<const char*>(words_.data()), sizeof words_};
  }

 private:
  std::array<std::uint64_t, 4> words_{};
};

/// A store with the interface of Lmdb.
class PinpoolStore {
 public:
  explicit PinpoolStore(std::size_t size, const pinpool::StoreOptions& options = {})
      : pool_(pinpool::Pool::create({.size = 1_MiB, .max_size = size}).value()),
        store_(pool_.store("store", options).value()) {}

  template <class Write>
  void put(std::string_view key, std::size_t size, const Write& write) {
    pinpool::Block block = pool_.allocate(size).value();
    write(block.data());
    store_.put(key, std::move(block)).value();
  }
  template <class Read>
  void get(std::string_view key, const Read& read) {
    read(store_.get(key).value().data());
  }
  pinpool::Pool& pool() { return pool_; }
  pinpool::Store& store() { return store_; }

 private:
  pinpool::Pool pool_;
  pinpool::Store store_;
};

/// Both contestants start small and grow, so the time includes the kernel's for new pages.
template <class Database>
double fill_entries(Database& database, std::size_t count, std::size_t size = value_size) {
  const auto start = std::chrono::steady_clock::now();
  for (std::uint64_t number = 0; number < count; ++number) {
    database.put(DigestKey(number), size,
                 [&](void* value) { std::memset(value, static_cast<int>(number), size); });
  }
  return nanoseconds_since(start) / static_cast<double>(count);
}

template <class Database>
double time_gets(Database& database, Barrier& barrier, unsigned parties, unsigned seed) {
  std::minstd_rand random(seed + 1);
  return time_passes(gets_per_pass, barrier, parties, [&] {
    for (std::size_t done = 0; done < gets_per_pass; ++done) {
      database.get(DigestKey(random() % entry_count),
                   [](const void* value) { benchmark::DoNotOptimize(value); });
    }
  });
}

template <class Database>
double store_puts() {
  return run(1, [](unsigned) {
    Database database(2_GiB);
    return fill_entries(database, entry_count);
  });
}

template <class Database>
double store_gets() {
  return run(1, [](unsigned) {
    Database database(2_GiB);
    fill_entries(database, entry_count);
    Barrier barrier;
    return time_gets(database, barrier, 1, 0);
  });
}

/// Millions of gets a second, by all processes together.
double rate_of_gets(unsigned processes) {
  return in_fresh_process([processes] {
    PinpoolStore database(2_GiB);
    fill_entries(database, entry_count);
    const Shared<Barrier> barrier;
    const auto work = [&](unsigned index) {
      return time_gets(database, *barrier, processes, index);
    };
    return 1000.0 * processes / run(processes, work);
  });
}

/// Beyond the key, with values of 16 bytes.
double bookkeeping_per_entry(std::size_t count) {
  return run(1, [count](unsigned) {
    PinpoolStore database(4_GiB);
    const std::size_t before = database.pool().stats()->bookkeeping;
    fill_entries(database, count, 16);
    const std::size_t bytes = database.pool().stats()->bookkeeping - before;
    return static_cast<double>(bytes) / static_cast<double>(count) - sizeof(DigestKey);
  });
}

/// From the kill of a reader that alone holds 1,000 blocks until the pool has them back, with no
/// call by a survivor that would release them. The longest of 30.
double milliseconds_to_release_a_dead_readers_holds() {
  constexpr std::size_t holds = 1000;
  constexpr std::size_t size = 128_KiB;
  PinpoolStore database(256_MiB);
  const auto held_blocks = [&] { return database.pool().stats()->in_use / size; };
  Crowd crowd;
  double longest = 0;
  for (int round = 0; round < 30; ++round) {
    fill_entries(database, holds, size);
    crowd.add(1, [&](std::size_t /*index*/) {
      for (std::uint64_t number = 0; number < holds; ++number)
        (void)database.store().get(DigestKey(number)).value().release();
      for (crowd.ready();;) ::pause();
    });
    database.store().clear().value();
    if (held_blocks() < holds) throw std::runtime_error("the reader lacks its holds");
    const auto start = std::chrono::steady_clock::now();
    crowd.kill_last();
    while (held_blocks() != 0) {
      if (nanoseconds_since(start) > 10e9) throw std::runtime_error("the holds have not come back");
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    longest = std::max(longest, nanoseconds_since(start));
  }
  return longest / 1e6;
}

/// Keys with Zipf's distribution at 0.99, as in YCSB.
std::vector<std::uint32_t> zipf_trace() {
  std::vector<double> weights(entry_count);
  for (std::size_t rank = 0; rank < weights.size(); ++rank)
    weights[rank] = std::pow(static_cast<double>(rank + 1), -0.99);
  std::discrete_distribution<std::uint32_t> keys(weights.begin(), weights.end());
  std::mt19937_64 random(1);  // NOLINT(cert-*,bugprone-random-generator-seed): the same for both
  std::vector<std::uint32_t> trace(3 * entry_count);
  for (std::uint32_t& key : trace) key = keys(random);
  return trace;
}

/// The percentage points by which the hit rate of a store that fills its pool falls short of that
/// of exact LRU, with as many entries as the pool's bytes would hold.
double points_behind_exact_lru() {
  return run(1, [](unsigned) {
    constexpr std::size_t capacity = 32_MiB / value_size;
    const std::vector<std::uint32_t> trace = zipf_trace();
    PinpoolStore database(capacity * value_size, {.evict = true});
    std::list<std::uint32_t> order;
    std::unordered_map<std::uint32_t, std::list<std::uint32_t>::iterator> places;
    std::size_t exact_hits = 0;
    for (const std::uint32_t key : trace) {
      if (!database.store().get(DigestKey(key)))
        database.put(DigestKey(key), value_size, [](void*) {});
      if (const auto found = places.find(key); found != places.end()) {
        ++exact_hits;
        order.splice(order.begin(), order, found->second);
        continue;
      }
      places[key] = order.insert(order.begin(), key);
      if (order.size() <= capacity) continue;
      places.erase(order.back());
      order.pop_back();
    }
    const auto hits = static_cast<double>(database.store().stats().hits);
    return 100 * (static_cast<double>(exact_hits) - hits) / static_cast<double>(trace.size());
  });
}

}  // namespace

std::vector<Row> store_rows() {
  return {{.key = "store_get",
           .work = "get and drop",
           .unit = "ns",
           .pinpool = store_gets<PinpoolStore>,
           .peer_name = "LMDB",
           .peer = store_gets<Lmdb>,
           .target = 0.35,
           .repetitions = 5},
          {.key = "store_get_2",
           .work = "gets by 2 processes together",
           .unit = "million/s",
           .pinpool = [] { return rate_of_gets(2); },
           .peer_name = "1 process",
           .peer = [] { return rate_of_gets(1); },
           .target = 1.7,
           .higher_is_better = true,
           .repetitions = 5},
          {.key = "store_put",
           .work = "allocate and put 256 B",
           .unit = "ns",
           .pinpool = store_puts<PinpoolStore>,
           .peer_name = "LMDB",
           .peer = store_puts<Lmdb>,
           .target = 0.3,
           .repetitions = 5},
          {.key = "store_dead_reader",
           .work = "releasing a dead reader's 1,000 holds, the longest of 30",
           .unit = "ms",
           .pinpool = [] { return in_fresh_process(milliseconds_to_release_a_dead_readers_holds); },
           .target = 100,
           .repetitions = 3},
          {.key = "store_zipf",
           .work = "hit rate on Zipf's distribution, short of exact LRU's",
           .unit = "points",
           .pinpool = points_behind_exact_lru,
           .target = 2,
           .repetitions = 1},
          {.key = "store_bookkeeping",
           .work = "bookkeeping of an entry, beyond its key",
           .unit = "B",
           .pinpool = [] { return bookkeeping_per_entry(entry_count); },
           .target = 160,
           .repetitions = 1},
          {.key = "store_bookkeeping_10",
           .work = "the same among 10 million",
           .unit = "B",
           .pinpool = [] { return bookkeeping_per_entry(10 * entry_count); },
           .target = 160,
           .repetitions = 1},
          container_row()};
}

}  // namespace bench
