#include "peer/link.hpp"

#include "core/deadline.hpp"
#include "os/thread.hpp"
#include "os/unix_socket.hpp"

namespace pinpool::peer {

using core::fail_system;
using Kind = Question::Kind;
using namespace std::chrono_literals;

core::Failure Link::gone() noexcept {
  return core::fail_literal(Status::peer_gone, "the token's owner has ended");
}

core::Failure Link::stalled() const {
  return core::fail(Status::timed_out,
                    "the token's owner has not answered for {}; it may be stopped, or out of "
                    "descriptors (see stall_timeout)",
                    core::duration_text(stall_timeout_));
}

Result<std::shared_ptr<Link>> Link::connect(const Token& token, Timeout stall_timeout,
                                            std::function<void()> on_news) {
  auto link = std::make_shared<Link>(stall_timeout, std::move(on_news));
  {
    const process::StateLock lock;
    auto socket = os::connect_socket(address_of(owner_of(token)));
    if (!socket && socket.error() == ECONNREFUSED) {
      return core::fail_literal(Status::peer_gone,
                                "the token's owner has ended, or is in another network namespace");
    }
    if (!socket) return fail_system(socket.error(), "cannot connect to the token's owner");
    link->socket_.reset(std::move(*socket));
  }
  PINPOOL_TRY(link->greet(token));
  return link;
}

Result<> Link::greet(const Token& token) {
  const auto pid = check_same_user(socket_.get());
  PINPOOL_TRY(pid);
  pid_ = *pid;
  PINPOOL_TRY(watch_.start(socket_.get(), [this] { read_packets(); }));
  Question question{.kind = Kind::greet, .token = token};
  const auto reply = ask(question);
  if (reply.status() == Status::peer_gone) {
    return core::fail_literal(Status::peer_gone,
                              "the token's owner has ended, or has refused this process's user");
  }
  PINPOOL_TRY(reply);
  const int file = reply->descriptor.get();
  if (const auto info = os::inspect_memory_file(file); !info || info->size != table_size) {
    return core::fail_literal(Status::corrupt, "the token's owner has sent no table of tokens");
  }
  auto table = os::Mapping::map(file, table_size, os::page_size(), os::Rights::read);
  if (!table) return fail_system(table.error(), "cannot map a peer's table of tokens");
  table_ = std::move(*table);
  return {};
}

Result<> Link::tell(const Question& question, int descriptor) {
  for (const core::Deadline deadline(stall_timeout_);;) {
    const auto sent = os::send_packet(socket_.get(), question.bytes(),
                                      std::span(&descriptor, descriptor >= 0 ? 1 : 0));
    if (sent) return {};
    if (sent.error() == EPIPE || sent.error() == ECONNRESET) return gone();
    if (sent.error() != EAGAIN)
      return fail_system(sent.error(), "cannot write to the token's owner");
    if (deadline.passed()) return stalled();
    os::wait_writable(socket_.get(), deadline.remaining());
  }
}

Result<Link::Reply> Link::ask(Question& question, int descriptor) {
  const std::lock_guard turn(asking_);
  {
    const process::StateLock lock;
    if (++last_serial_ == Answer::news) ++last_serial_;
    question.serial = last_serial_;
    is_awaiting_ = true;
  }
  // If this fails, no answer with that serial comes.
  PINPOOL_TRY(tell(question, descriptor));
  std::optional<Reply> reply;
  for (const core::Deadline deadline(stall_timeout_);;) {
    const std::uint32_t wakes = wakes_;
    {
      const process::StateLock lock;
      reply = std::exchange(reply_, std::nullopt);
      if (reply) break;
      is_awaiting_ = !has_hung_up_ && !deadline.passed();
      if (!is_awaiting_) return has_hung_up_ ? gone() : stalled();
    }
    (void)os::futex_wait(wakes_, wakes, deadline.remaining());
  }
  const Answer& answer = reply->answer;
  if (answer.status == Status::ok) return std::move(*reply);
  return core::Failure(Error(answer.status, std::string(answer.bytes.view()), answer.system_errno));
}

void Link::wake_asker() noexcept {
  ++wakes_;
  os::futex_wake_all(wakes_);
}

void Link::read_packets() {
  Answer answer;
  auto packet = os::receive_packet(socket_.get(), std::as_writable_bytes(std::span(&answer, 1)));
  if (!packet && packet.error() == EAGAIN) return;
  if (!packet || packet->size != sizeof answer) {
    has_hung_up_ = true;
    watch_.stop();
    wake_asker();
    return on_news_();
  }
  watch_.repeat();
  if (answer.serial == Answer::news) return on_news_();
  deliver(answer,
          packet->descriptors.empty() ? os::Descriptor() : std::move(packet->descriptors[0]),
          packet->has_lost_descriptors);
}

void Link::deliver(const Answer& answer, os::Descriptor descriptor, bool has_lost_descriptor) {
  const bool is_awaited = is_awaiting_ && answer.serial == last_serial_;
  if (answer.kind == Kind::borrow && answer.status == Status::ok &&
      (!is_awaited || has_lost_descriptor)) {
    give_back(answer.loan.id);
  }
  if (!is_awaited) return;
  is_awaiting_ = false;
  reply_ = {answer, std::move(descriptor)};
  if (has_lost_descriptor) {
    reply_->answer.status = Status::limit_reached;
    reply_->answer.system_errno = EMFILE;
    reply_->answer.bytes.assign(
        "cannot take a descriptor from the token's owner; raise RLIMIT_NOFILE (`ulimit -n`)");
  }
  wake_asker();
}

void Link::give_back(LoanId loan) noexcept {
  // Without memory, the owner gets it back when the connection ends.
  (void)core::guarded([&]() -> Result<> {
    const process::StateLock lock;
    unreturned_.push_back(loan);
    send_returns();
    if (unreturned_.empty() || retry_.is_started()) return {};
    return retry_.start(10ms, [this] {
      send_returns();
      if (unreturned_.empty()) retry_.stop();
    });
  });
}

void Link::send_returns() noexcept {
  while (!unreturned_.empty()) {
    Question question{.kind = Kind::give_back};
    for (const LoanId loan :
         std::span(unreturned_).last(std::min(unreturned_.size(), Question::max_ranges))) {
      question.add({loan, loan});
    }
    if (!os::send_packet(socket_.get(), question.bytes(), {}) && !has_hung_up_) return;
    unreturned_.resize(unreturned_.size() - question.count);
  }
}

}  // namespace pinpool::peer
