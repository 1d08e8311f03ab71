#include "cache/reader.hpp"

#include <pthread.h>

#include "cache/event_log.hpp"
#include "cache/monitor.hpp"
#include "os/event.hpp"
#include "os/thread.hpp"
#include "process/exit_watch.hpp"

namespace pinpool::cache {

void* Reader::run(void* self) {
  os::name_thread("monitor");
  Reader& reader = *static_cast<Reader*>(self);
  for (;;) {
    const int userfault = reader.userfault_.get();
    const int news = reader.news_;
    const int stop = reader.stop_.get();
    running_userfault = userfault;
    // It is broken if somebody has closed the descriptor.
    const State state = event_log.fill_from(userfault, news, stop) ? asleep : broken;
    reader.state_ = state;
    while (reader.state_ == state)
      (void)os::futex_wait(reader.state_, state, std::chrono::hours(1));
  }
}

bool Reader::start(os::Descriptor userfault, int news) {
  auto stop = os::create_event();
  if (!stop) return false;
  stop_.reset(std::move(*stop));
  userfault_.reset(std::move(userfault));
  news_ = news;
  if (state_.exchange(reading) == asleep) {
    os::futex_wake_all(state_);
  } else if (!process::watch_for_exit() || !os::start_guarded_thread(run, this)) {
    state_ = absent;
    userfault_.reset();
    return false;
  }
  // A starting thread may allocate and unmap, so nothing may be watched until it is past that.
  while (running_userfault < 0) std::this_thread::yield();
  return true;
}

// Whoever unmaps watched memory now waits for the close, so nothing before it allocates.
void Reader::stop() noexcept {
  if (state_ != reading) return;
  os::signal_event(stop_.get());
  while (state_ == reading) std::this_thread::yield();
  if (state_ == broken) return;
  running_userfault = -1;
  userfault_.reset();
  stop_.reset();
}

}  // namespace pinpool::cache
