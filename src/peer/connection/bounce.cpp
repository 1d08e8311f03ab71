#include "peer/connection/bounce.hpp"

#include <algorithm>

#include "core/countdown.hpp"
#include "os/thread.hpp"
#include "peer/connection/cma.hpp"

namespace pinpool::peer {

using namespace std::chrono_literals;
using Kind = Question::Kind;

Result<> Bounce::open(Link& link) {
  auto buffer = SharedFile::create("pinpool-bounce", BounceHeader::file_size);
  PINPOOL_TRY(buffer);
  Question question{.kind = Kind::set_buffer};
  PINPOOL_TRY(link.ask(question, buffer->descriptor.get()));
  buffer_ = std::move(buffer->mapping);
  sent_ = 0;
  return {};
}

Result<> Bounce::await(Link& link, std::uint32_t steps) const {
  // A step takes about as long as sleeping and waking would.
  const core::Deadline spin(30us);
  const core::Countdown deadline(link.stall_timeout());
  for (;;) {
    const std::uint32_t done = header().done;
    if (static_cast<std::int32_t>(done - steps) >= 0) return {};
    if (!spin.passed()) {
      os::cpu_relax();
      continue;
    }
    if (link.has_hung_up() || link.is_gone()) return link.hung_up();
    if (deadline.passed()) return link.time_out();
    header().is_awaited = 1;
    (void)os::futex_wait(header().done, done, 10ms);  // Nothing wakes it if the owner dies.
    header().is_awaited = 0;
  }
}

void Bounce::pass_step(std::uint32_t step, Progress& progress, std::size_t size,
                       std::optional<Rights> direction, Question* question) const noexcept {
  std::byte* place = &buffer_.bytes()[BounceHeader::offset_of(step)];
  for (std::size_t count = 0; count < Question::max_ranges && size != 0 && !progress.is_done();
       ++count) {
    const Stretch part = progress.take(size);
    if (direction) copy_bytes(*direction, part.local, place, part.remote.size());
    if (question != nullptr) question->add(part.remote);
    place += part.remote.size();
    size -= part.remote.size();
  }
}

Result<> Bounce::send_step(Link& link, const Transfer& transfer, Progress& progress,
                           std::size_t size) {
  const bool reads = transfer.direction == Rights::read;
  Question question{
      .kind = reads ? Kind::fill_step : Kind::empty_step, .token = transfer.token, .index = sent_};
  pass_step(sent_, progress, size, reads ? std::nullopt : std::optional(Rights::write), &question);
  PINPOOL_TRY(link.tell(question));
  ++sent_;
  return {};
}

Result<> Bounce::run(Link& link, const Transfer& transfer) {
  std::size_t total = 0;
  for (const Stretch& stretch : transfer.stretches) total += stretch.remote.size();
  // Small enough that the two ends overlap, and large enough to be worth a packet.
  const std::size_t size = std::clamp(total / BounceHeader::steps, 64_KiB, BounceHeader::step_size);
  Progress ahead(transfer.stretches);
  Progress behind(transfer.stretches);
  for (std::uint32_t finished = sent_;; ++finished) {
    while (!ahead.is_done() && sent_ - finished < BounceHeader::steps) {
      PINPOOL_TRY(send_step(link, transfer, ahead, size));
    }
    if (finished == sent_) return {};
    PINPOOL_TRY(await(link, finished + 1));
    if (const int error = header().error) return copy_failed(error, transfer);
    if (transfer.direction == Rights::read)
      pass_step(finished, behind, size, Rights::read, nullptr);
  }
}

Result<> Bounce::copy(Link& link, const Transfer& transfer) {
  const auto turn = link.take_turn(turn_);
  PINPOOL_TRY(turn);
  if (buffer_.bytes().empty()) PINPOOL_TRY(open(link));
  auto copied = core::guarded([&] { return run(link, transfer); });
  if (!copied) {
    // The owner may yet come to the steps that were sent. It skips them, in a buffer of their own.
    header().error = ECANCELED;
    buffer_ = {};
  }
  return copied;
}

}  // namespace pinpool::peer
