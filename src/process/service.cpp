#include "process/service.hpp"

#include <pthread.h>
#include <sys/epoll.h>

#include <map>
#include <set>

#include "core/deadline.hpp"
#include "core/error.hpp"
#include "os/event.hpp"
#include "os/thread.hpp"

namespace pinpool::process {
namespace {

constexpr std::chrono::milliseconds pause_before_repeat{20};

/// Guarded by the StateLock.
struct Service {
  UninheritedDescriptor epoll;  // Open exactly while this process has the thread.
  // Shared, since one may erase its entry, and a copy could fail and so lose an event.
  std::map<std::uint64_t, std::shared_ptr<std::function<void()>>> handlers;
  std::uint64_t last_key = 0;
  std::set<std::uint64_t> postponed;
  core::Deadline postponement{Timeout::zero()};
  ForkHook forget_handlers{[this] { handlers.clear(); }};
};

// Never destroyed: the thread outlasts main().
Service* service = nullptr;

void call_handler(std::uint64_t key) noexcept {
  const auto entry = service->handlers.find(key);
  if (entry == service->handlers.end()) return;
  // A handler that ran out of memory is called again at its next event.
  (void)core::guarded([&]() -> Result<> {
    const auto handler = entry->second;
    (*handler)();
    return {};
  });
}

[[noreturn]] void serve(int epoll) {
  ::pthread_setname_np(::pthread_self(), "pinpool");
  for (int timeout = -1;;) {
    epoll_event event{};
    const int events = ::epoll_wait(epoll, &event, 1, timeout);
    if (events < 0) {
      // A program that closes descriptors behind our back must not get a spinning thread.
      if (errno != EINTR) ::pause();
      continue;
    }
    const StateLock lock;
    if (events == 1) call_handler(event.data.u64);
    if (!service->postponed.empty() && service->postponement.passed()) {
      for (const std::uint64_t key : std::exchange(service->postponed, {})) call_handler(key);
    }
    timeout = service->postponed.empty() ? -1 : static_cast<int>(pause_before_repeat.count());
  }
}

os::SysResult<> start_service() {
  if (service == nullptr) service = new Service;
  if (service->epoll) return {};
  auto epoll = os::Descriptor::from(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return tl::unexpected<int>(epoll.error());
  auto started = start_detached([number = epoll->get()] { serve(number); });
  if (!started) return started;
  service->epoll.reset(std::move(*epoll));
  return {};
}

os::SysResult<> control(int operation, int descriptor, std::uint64_t key) noexcept {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = key}};
  return os::checked(::epoll_ctl(service->epoll.get(), operation, descriptor, &event));
}

}  // namespace

os::SysResult<> start_detached(const std::function<void()>& body) noexcept {
  std::atomic<bool> running = false;
  try {
    auto thread = os::start_thread([body, &running] {
      running = true;
      body();
    });
    if (!thread) return tl::unexpected<int>(thread.error());
    // A starting thread can hold locks of the runtime's, as of a sanitizer's allocator, which a
    // fork would leave locked in the child. Waiting under the StateLock keeps forks out of that
    // time.
    while (!running) std::this_thread::yield();
    thread->detach();
    return {};
  } catch (const std::exception&) {
    return tl::unexpected<int>(ENOMEM);
  }
}

Result<> Watch::start(int descriptor, std::function<void()> on_readable) {
  const StateLock lock;
  stop();
  if (const auto started = start_service(); !started) {
    return core::fail_system(started.error(), "cannot start pinpool's service thread");
  }
  key_ = ++service->last_key;
  descriptor_ = descriptor;
  service->handlers.emplace(key_, std::make_shared<std::function<void()>>(std::move(on_readable)));
  if (const auto added = control(EPOLL_CTL_ADD, descriptor, key_); !added) {
    service->handlers.erase(key_);
    return core::fail_system(added.error(), "cannot watch a descriptor with epoll");
  }
  return {};
}

void Watch::repeat() const noexcept { (void)control(EPOLL_CTL_MOD, descriptor_, key_); }

void Watch::repeat_later() const {
  if (service->postponed.empty()) service->postponement = core::Deadline(pause_before_repeat);
  service->postponed.insert(key_);
}

void Watch::stop() noexcept {
  const StateLock lock;
  // Closing would not do: other members keep the same description open.
  if (key_ != 0 && service->handlers.erase(key_) != 0) {
    (void)control(EPOLL_CTL_DEL, descriptor_, key_);
  }
  key_ = 0;
}

Result<> Ticker::start(std::chrono::nanoseconds period, std::function<void()> on_tick) {
  const StateLock lock;
  stop();
  auto timer = os::create_timer(period);
  if (!timer) return core::fail_system(timer.error(), "cannot create a timer");
  timer_.reset(std::move(*timer));
  auto started = watch_.start(timer_.get(), [this, on_tick = std::move(on_tick)] {
    os::clear_event(timer_.get());
    on_tick();
  });
  if (!started) timer_.reset();
  return started;
}

void Ticker::stop() noexcept {
  const StateLock lock;
  watch_.stop();
  timer_.reset();
}

}  // namespace pinpool::process
