#include "workloads.hpp"

#include <array>
#include <memory>
#include <thread>

#include "allocation/workload.hpp"

namespace bench {
namespace {

constexpr std::size_t count = 100'000;

std::shared_ptr<pinpool_pool> make_pool(const Library& library, const char* options = "size=64M") {
  pinpool_pool* pool = nullptr;
  library.require(library.pool_create("shared", options, &pool));
  return {pool, library.pool_close};
}

Pass pairs(const Library& library) {
  return [&library, pool = make_pool(library)] {
    for (std::size_t pair = 0; pair < count; ++pair) {
      library.free(pool.get(), touched(library.alloc(pool.get(), 64, 0)));
    }
    return count;
  };
}

Pass batches(const Library& library) {
  return [&library, pool = make_pool(library)] {
    std::array<void*, 1000> blocks{};
    for (std::size_t done = 0; done < count; done += blocks.size()) {
      for (void*& block : blocks) block = touched(library.alloc(pool.get(), 64, 0));
      for (void* block : blocks) library.free(pool.get(), block);
    }
    return count;
  };
}

Pass churn(const Churn& shape, const char* options, const Library& library) {
  return [&library, pool = make_pool(library, options), steps = shape.steps(count, 0),
          blocks = std::vector<void*>(shape.live)]() mutable {
    for (const Churn::Step step : steps) {
      library.free(pool.get(), blocks[step.slot]);
      blocks[step.slot] = library.alloc(pool.get(), step.size, 0);
      if (blocks[step.slot] == nullptr) throw std::runtime_error(library.last_error());
    }
    return steps.size();
  };
}

Pass holds(const Library& library) {
  auto pool = make_pool(library);
  pinpool_held first{};
  library.require(library.share(pool.get(), library.alloc(pool.get(), 64, 0), 64, &first));
  return [&library, pool, block = first.reference] {
    pinpool_held held{};
    for (std::size_t done = 0; done < count; ++done) {
      library.require(library.hold(pool.get(), block, &held));
      library.require(library.drop(pool.get(), block));
    }
    return count;
  };
}

struct Channel {
  Channel(const Library& library, pinpool_pool* pool, const char* name) {
    pinpool_sender* out = nullptr;
    pinpool_receiver* in = nullptr;
    library.require(library.sender_open(pool, name, "", &out));
    sender = {out, library.sender_close};
    library.require(library.receiver_open(pool, name, "", &in));
    receiver = {in, library.receiver_close};
  }

  std::shared_ptr<pinpool_sender> sender;
  std::shared_ptr<pinpool_receiver> receiver;
};

/// Sends a block on one channel and receives it on another, `times` over.
void pass_on(const Library& library, const Channel& out, const Channel& in, void* block,
             std::size_t times) {
  pinpool_message message{};
  for (; times != 0; --times) {
    library.require(library.send(out.sender.get(), block, block != nullptr ? 64 : 0, &times,
                                 sizeof times, PINPOOL_FOREVER));
    library.require(library.receive(in.receiver.get(), &message, PINPOOL_FOREVER));
  }
}

Pass blocks_to_self(const Library& library) {
  auto pool = make_pool(library);
  return [&library, pool, loop = Channel(library, pool.get(), "loop"),
          block = library.alloc(pool.get(), 64, 0)] {
    pass_on(library, loop, loop, block, count);
    return count;
  };
}

Pass round_trips(const Library& library) {
  constexpr std::size_t trips = count / 5;
  auto pool = make_pool(library);
  return [&library, pool, there = Channel(library, pool.get(), "there"),
          back = Channel(library, pool.get(), "back")] {
    const std::jthread echo([&] {
      pinpool_message message{};
      for (std::size_t trip = 0; trip < trips; ++trip) {
        library.require(library.receive(there.receiver.get(), &message, PINPOOL_FOREVER));
        library.require(library.send(back.sender.get(), nullptr, 0, message.bytes, message.size,
                                     PINPOOL_FOREVER));
      }
    });
    pass_on(library, there, back, nullptr, trips);
    return 2 * trips;
  };
}

Pass hits(std::size_t entries, const Library& library) {
  constexpr std::size_t stride = 8_KiB;
  auto pool = make_pool(library);
  pinpool_registrar* registrar = nullptr;
  library.require(
      library.registrar_create([](void*, const pinpool_pin_request*, void**) { return 0; },
                               [](void*, void*) { return 0; }, nullptr, "", &registrar));
  pinpool_cache* made = nullptr;
  library.require(library.cache_create(registrar, "", &made));
  library.registrar_destroy(registrar);
  auto* start = static_cast<std::byte*>(library.alloc(pool.get(), entries * stride, 4_KiB));
  std::mt19937_64 random(entries);
  std::vector<std::byte*> order(count);
  for (std::byte*& buffer : order) buffer = start + random() % entries * stride;
  return
      [&library, pool, cache = std::shared_ptr<pinpool_cache>(made, library.cache_destroy), order] {
        for (std::byte* buffer : order) {
          pinpool_registration* held = nullptr;
          library.require(
              library.cache_acquire(cache.get(), buffer, 4_KiB, PINPOOL_ACCESS_LOCAL_WRITE, &held));
          library.release(cache.get(), held);
        }
        return count;
      };
}

}  // namespace

std::vector<Workload> workloads() {
  return {{"alloc+free of 64 B", pairs},
          {"1,000 allocations, then their frees", batches},
          {"random 16 B to 64 KiB, 10,000 live", std::bind_front(churn, small_churn, "size=256M")},
          {"128 KiB to 1 MiB, 100 live",
           std::bind_front(churn, Churn{128_KiB, 1_MiB, 100}, "size=128M")},
          {"hold and drop", holds},
          {"send and receive a block, one thread", blocks_to_self},
          {"channel half round trip, two threads", round_trips},
          {"cache hit on pool memory, 1 entry", std::bind_front(hits, 1)},
          {"cache hit on pool memory, 1,000 entries", std::bind_front(hits, 1000)}};
}

}  // namespace bench
