#include "process/chore.hpp"

#include "core/error.hpp"
#include "os/event.hpp"
#include "os/thread.hpp"

namespace pinpool::process {

using namespace std::chrono_literals;

Result<> Chore::start(std::function<void()> work) {
  const StateLock lock;
  if (started_) return {};
  auto timer = os::create_timer({});
  if (!timer) return core::fail_system(timer.error(), "cannot create a timer");
  timer_.reset(std::move(*timer));
  work_ = std::move(work);
  due_ = false;
  PINPOOL_TRY(watch_.start(*timer_, [this] { on_due(); }));
  started_ = true;
  return {};
}

void Chore::request(std::chrono::nanoseconds delay) noexcept {
  if (started_ && !due_.exchange(true)) os::set_timer(timer_.get(), delay);
}

void Chore::on_due() {
  os::clear_event(timer_.get());
  due_ = false;
  if (rounds_++ != 0 || start_detached([this] { run(); })) return;
  rounds_ = 0;
  request(10ms);
}

void Chore::run() noexcept {
  // Counting down to 0 is the last touch of this object.
  for (unsigned served = 1; served != 0; served = rounds_ -= served) {
    // Work that ran out of memory is done at the next request.
    (void)core::guarded([this]() -> Result<> {
      work_();
      return {};
    });
  }
}

void Chore::stop() noexcept {
  started_ = false;
  watch_.stop();
  while (rounds_ != 0) os::sleep_for(50us);
  timer_.reset();
}

}  // namespace pinpool::process
