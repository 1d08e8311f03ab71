#include "process/service.hpp"

#include <pthread.h>
#include <sys/epoll.h>

#include <map>
#include <memory>
#include <optional>

#include "core/error.hpp"
#include "os/event.hpp"
#include "os/thread.hpp"

namespace pinpool::process {
namespace {

struct Handler {
  std::function<void()> run;
  Watch::Lock lock;
};

/// Guarded by the StateLock.
struct Service {
  UninheritedDescriptor epoll;  // Open exactly while this process has the thread.
  std::map<std::uint64_t, Handler> handlers;
  std::uint64_t last_key = 0;
  std::atomic<std::uint64_t> running_key = 0;  // Set under the lock, cleared and read without it.
  ForkHook forget_handlers{[this] {
    handlers.clear();
    running_key = 0;
  }};
};

// Never destroyed: the thread outlasts main().
Service* service = nullptr;

[[noreturn]] void serve(int epoll) {
  ::pthread_setname_np(::pthread_self(), "pinpool");
  for (;;) {
    epoll_event event{};
    if (::epoll_wait(epoll, &event, 1, -1) != 1) {
      // A program that closes descriptors behind our back must not get a spinning thread.
      if (errno != EINTR) ::pause();
      continue;
    }
    std::optional<StateLock> lock(std::in_place);
    const auto entry = service->handlers.find(std::uint64_t{event.data.u64});
    if (entry == service->handlers.end()) continue;
    // A handler that ran out of memory is called again at its next event.
    (void)core::guarded([&]() -> Result<> {
      const Handler handler = entry->second;  // A copy, since it may erase its entry.
      if (handler.lock == Watch::Lock::not_held) {
        service->running_key = entry->first;
        lock.reset();
      }
      handler.run();
      return {};
    });
    service->running_key = 0;
  }
}

os::SysResult<> start_service() {
  if (service == nullptr) service = new Service;
  if (service->epoll) return {};
  auto epoll = os::Descriptor::from(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return tl::unexpected<int>(epoll.error());
  const auto running = std::make_shared<std::atomic<bool>>(false);
  auto thread = os::start_thread([number = epoll->get(), running] {
    running->store(true);
    serve(number);
  });
  if (!thread) return tl::unexpected<int>(thread.error());
  // A starting thread can hold locks of the runtime's, as of a sanitizer's allocator, which a fork
  // would leave locked in the child. Waiting under the StateLock keeps forks out of that time.
  while (!running->load()) std::this_thread::yield();
  thread->detach();
  service->epoll.reset(std::move(*epoll));
  return {};
}

os::SysResult<> control(int operation, int descriptor, std::uint64_t key) noexcept {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = key}};
  return os::checked(::epoll_ctl(service->epoll.get(), operation, descriptor, &event));
}

}  // namespace

Result<> Watch::start(int descriptor, std::function<void()> on_readable, Lock lock) {
  const StateLock state_lock;
  stop();
  if (const auto started = start_service(); !started) {
    return core::fail_system(started.error(), "cannot start pinpool's service thread");
  }
  key_ = ++service->last_key;
  descriptor_ = descriptor;
  service->handlers.emplace(key_, Handler{std::move(on_readable), lock});
  if (const auto added = control(EPOLL_CTL_ADD, descriptor, key_); !added) {
    service->handlers.erase(key_);
    return core::fail_system(added.error(), "cannot watch a descriptor with epoll");
  }
  return {};
}

void Watch::repeat() const noexcept { (void)control(EPOLL_CTL_MOD, descriptor_, key_); }

void Watch::stop() noexcept {
  std::uint64_t key = 0;
  {
    const StateLock lock;
    key = std::exchange(key_, 0);
    if (key == 0 || service->handlers.erase(key) == 0) return;
    // Closing would not do: other members keep the same description open.
    (void)control(EPOLL_CTL_DEL, descriptor_, key);
  }
  while (service->running_key == key) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

Result<> Ticker::start(std::chrono::nanoseconds period, std::function<void()> on_tick) {
  const StateLock lock;
  stop();
  auto timer = os::create_timer(period);
  if (!timer) return core::fail_system(timer.error(), "cannot create a timer");
  timer_.reset(std::move(*timer));
  return watch_.start(timer_.get(), [this, on_tick = std::move(on_tick)] {
    os::clear_event(timer_.get());
    on_tick();
  });
}

void Ticker::stop() noexcept {
  const StateLock lock;
  watch_.stop();
  timer_.reset();
}

Result<> Chore::start(std::function<void()> step) {
  const StateLock lock;
  if (started_) return {};
  auto timer = os::create_timer({});
  if (!timer) return core::fail_system(timer.error(), "cannot create a timer");
  timer_.reset(std::move(*timer));
  const auto on_timer = [this, step = std::move(step)] {
    os::clear_event(timer_.get());
    due_ = false;
    step();
  };
  PINPOOL_TRY(watch_.start(timer_.get(), on_timer, Watch::Lock::not_held));
  started_ = true;
  return {};
}

void Chore::request(std::chrono::nanoseconds delay) noexcept {
  if (started_ && !due_.exchange(true)) os::set_timer(timer_.get(), delay);
}

void Chore::stop() noexcept {
  started_ = false;
  watch_.stop();
  timer_.reset();
}

}  // namespace pinpool::process
