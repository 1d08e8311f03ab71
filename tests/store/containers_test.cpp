#include <pinpool/containers.hpp>

#include <boost/container/map.hpp>
#include <boost/container/string.hpp>
#include <boost/container/vector.hpp>
#include <csignal>
#include <list>
#include <thread>

#include "support/snapshots.hpp"
#include "support/stores.hpp"

// A type's name is part of a snapshot, so these are in no unnamed namespace.
namespace shared_types {

using pinpool::SharedAllocator;
using String = boost::container::basic_string<char, std::char_traits<char>, SharedAllocator<char>>;
using Numbers = boost::container::vector<int, SharedAllocator<int>>;
using Map = boost::container::map<String, Numbers, std::less<>,
                                  SharedAllocator<std::pair<const String, Numbers>>>;

struct Counter {  // NOLINT(misc-use-internal-linkage)
  pinpool::Mutex mutex;
  pinpool::Condition changed;
  int value = 0;
};

}  // namespace shared_types

namespace test {
namespace {

using shared_types::Counter;
using shared_types::Map;

class SharedContainers : public SnapshotTest {
 protected:
  static shared_types::String key_for(Pool& pool, int number) {
    return {("a key too long for the string itself " + std::to_string(number)).c_str(), pool};
  }
  static void add(Pool& pool, Map& map, int number) {
    map.try_emplace(key_for(pool, number), static_cast<std::size_t>(number * 50), number, pool);
  }
  static testing::AssertionResult has_numbers(Pool& pool, int count) {
    const Map& map = *find_object<Map>(pool, "map").value();
    for (int number = 0; number < count; ++number) {
      if (std::ranges::count(map.at(key_for(pool, number)), number) != number * 50)
        return testing::AssertionFailure() << "number " << number << " is wrong";
    }
    return testing::AssertionResult(std::ssize(map) == count);
  }

  Pool pool = make_pool(64_MiB);
};

TEST_F(SharedContainers, WorkAtOtherAddressesAndOutliveTheirMakersReclaim) {
  dead_member(pool, [&] {
    Map& map = *find_or_construct<Map>(pool, "map", pool).value();
    for (int number = 0; number < 400; ++number) add(pool, map, number);
  });
  EXPECT_EQ(pool.reclaim()->blocks, 0U);
  const std::vector<void*> rest = fill_with(pool, 4000);
  for (void* block : rest) std::memset(block, 0xff, 4000);
  free_all(pool, rest);
  {
    Pool other = join(pool);
    ASSERT_NE(other.base(), pool.base());
    EXPECT_TRUE(has_numbers(other, 400));
    Map& map = *find_or_construct<Map>(other, "map", other).value();
    map.erase(key_for(other, 399));
    add(other, map, 399);
    add(other, map, 400);
  }
  EXPECT_TRUE(has_numbers(pool, 401));
  ASSERT_OK(destroy_object<Map>(pool, "map"));
  EXPECT_FAILS(find_object<Map>(pool, "map"), not_found, "no object named \"map\"");
  EXPECT_TRUE(is_all_free(pool));
}

TEST_F(SharedContainers, SurviveASnapshotThatTellsOfALockedMutex) {
  Map& map = *find_or_construct<Map>(pool, "map", pool).value();
  for (int number = 0; number < 100; ++number) add(pool, map, number);
  const auto guard = find_or_construct<Counter>(pool, "counter").value()->mutex.lock();
  ASSERT_OK(pool.snapshot(file));
  Pool copy = restore().value();
  add(copy, *find_object<Map>(copy, "map").value(), 100);
  EXPECT_TRUE(has_numbers(copy, 101));
  EXPECT_TRUE(find_object<Counter>(copy, "counter").value()->mutex.lock(0s)->holder_died());
  ASSERT_OK(destroy_object<Map>(copy, "map"));
  EXPECT_TRUE(has_only_entries(copy));

  // An object without its nodes would be a dangling structure.
  ASSERT_OK(pool.snapshot(file, {.stores_only = true}));
  copy = restore().value();
  EXPECT_FAILS(find_object<Map>(copy, "map"), not_found, "no object");
}

// The file is never to be written anew.
TEST_F(SharedContainers, AnObjectInAFileOfVersion2Opens) {
  Pool old = Pool::create({.restore = TEST_DATA "/version-2.snapshot"}).value();
  Counter& counter = *find_object<Counter>(old, "counter").value();
  EXPECT_FALSE(counter.mutex.lock(0s)->holder_died());
  EXPECT_EQ(counter.value, 42);
}

TEST_F(SharedContainers, AFullPoolThrowsItsCauseAndAnotherTypeIsRefused) {
  shared_types::Numbers numbers(pool);
  try {
    numbers.resize(100'000'000);
    ADD_FAILURE();
  } catch (const std::bad_alloc& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("cannot allocate")) << error.what();
  }
  struct alignas(512) Aligned {
    char byte;
  };
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(find_or_construct<Aligned>(pool, "x").value()) % 512,
            0U);
  EXPECT_FAILS(find_or_construct<int>(pool, "x", 1), invalid_argument, "another type");
  EXPECT_FAILS(destroy_object<Counter>(pool, "x"), invalid_argument, "another type");
}

TEST_F(SharedContainers, AWindowOverThePoolsFirstBlockGetsNoNodes) {
  Pool outer = Pool::create({.size = 4_MiB}).value();
  const Block block = outer.allocate(1_MiB).value();
  ASSERT_EQ(block.data(), outer.base());
  Pool window =
      Pool::create({.kind = PoolKind::window, .size = 1_MiB, .address = block.data()}).value();
  const shared_types::Numbers numbers(100, 1, outer);
  EXPECT_GE(reinterpret_cast<const std::byte*>(numbers.data()), block.data() + 1_MiB);
  EXPECT_FAILS(find_or_construct<int>(window, "x"), unsupported, "a window cannot");
  EXPECT_FAILS(pool.store("pinpool.objects", {.evict = true}), invalid_argument, "neither evict");
  // The window's members are unknown to others, who would take their mutex for a dead holder's.
  Mutex& mutex = *std::construct_at(reinterpret_cast<Mutex*>(block.data()));
  const auto guard = mutex.lock().value();
  const Pool other = join(outer);
  EXPECT_FAILS(reinterpret_cast<Mutex*>(other.base())->lock(0s), timed_out, "has held the mutex");
}

TEST_F(SharedContainers, OneOfManyConstructsAndTheNextTakesOverFromOneThatDiesOrThrows) {
  struct Made {
    Made(int own_value, const std::function<void()>& during) : value(own_value) { during(); }
    int value;
  };
  EXPECT_THROW((void)find_or_construct<Made>(pool, "made", 1, [] { throw std::range_error(""); }),
               std::range_error);
  Child doomed(
      [&] { (void)find_or_construct<Made>(pool, "made", 2, [] { (void)::raise(SIGSTOP); }); });
  doomed.wait_until_stopped();
  const Shared<std::atomic<int>> constructions;
  std::list<Child> racers;
  for (int count = 0; count < 4; ++count) {
    racers.emplace_back([&] {
      EXPECT_EQ(find_or_construct<Made>(pool, "made", 3, [&] { ++*constructions; }).value()->value,
                3);
    });
  }
  doomed.kill();
  for (Child& racer : racers) EXPECT_TRUE(racer.succeeds());
  EXPECT_EQ(*constructions, 1);
}

TEST_F(SharedContainers, AMutexExcludesProcessesAndThreadsWhichTakeTurnsByACondition) {
  constexpr int turns = 300;
  Counter& counter = *find_or_construct<Counter>(pool, "counter").value();
  const auto take_turns = [&](int place) {
    for (int turn = 0; turn < turns; ++turn) {
      auto guard = counter.mutex.lock().value();
      ASSERT_FALSE(guard.holder_died());
      ASSERT_OK(counter.changed.wait(guard, [&] { return counter.value % 4 == place; }));
      ++counter.value;
      counter.changed.notify_one();
      counter.changed.notify_all();
    }
  };
  Child other([&] {
    const std::jthread thread(take_turns, 0);
    take_turns(1);
  });
  std::jthread thread(take_turns, 2);
  take_turns(3);
  thread.join();
  EXPECT_TRUE(other.succeeds());
  EXPECT_EQ(counter.value, 4 * turns);
}

TEST_F(SharedContainers, TheTimeForWhichAWaiterWantsTheMutexBackCountsAgainstItsTimeout) {
  Counter& counter = *find_or_construct<Counter>(pool, "counter").value();
  auto guard = counter.mutex.lock().value();
  const std::jthread holder([&] {
    const auto own = counter.mutex.lock().value();
    std::this_thread::sleep_for(500ms);
    counter.value = 1;
  });
  int tests_after_holder = 0;
  const auto is_ready = [&] {
    tests_after_holder += counter.value;
    return false;
  };
  EXPECT_FAILS(counter.changed.wait(guard, is_ready, 400ms), timed_out, "not met");
  guard.unlock();
  EXPECT_LE(tests_after_holder, 1);
}

TEST_F(SharedContainers, TheNextHolderAndAWaiterAreToldOfADeath) {
  Counter& counter = *find_or_construct<Counter>(pool, "counter").value();
  const Flag locked;
  Child holder([&] {
    until_death(counter.mutex.lock().value());
    locked.raise();
    sleep_for_ever();
  });
  locked.await();
  EXPECT_FAILS(counter.mutex.lock(5ms), timed_out, "has held the mutex");
  holder.kill();
  EXPECT_TRUE(counter.mutex.lock()->holder_died());

  auto guard = counter.mutex.lock().value();
  EXPECT_FALSE(guard.holder_died());
  EXPECT_FAILS(counter.changed.wait(guard, [] { return false; }, 1ms), timed_out, "not met");
  const Child changer([&] {
    guard.unlock();  // The parent's guard unlocks nothing here.
    const auto own = counter.mutex.lock().value();
    counter.value = 1;
    die();
  });
  EXPECT_FAILS(counter.changed.wait(guard, [&] { return counter.value == 1; }), peer_gone,
               "half changed");
  EXPECT_TRUE(guard.holder_died());
  EXPECT_FAILS(counter.mutex.lock(0s), timed_out, "has held the mutex");
  EXPECT_FAILS(Mutex().lock(), not_found, "in no open pool");
}

}  // namespace
}  // namespace test
