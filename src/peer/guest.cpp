#include "peer/guest.hpp"

#include "os/unix_socket.hpp"
#include "process/activity.hpp"

namespace pinpool::peer {
namespace {

using Kind = Question::Kind;

os::SysResult<> send(int socket, const Answer& answer, int descriptor) noexcept {
  return os::send_packet(socket, std::as_bytes(std::span(&answer, 1)),
                         std::span(&descriptor, descriptor >= 0 ? 1 : 0));
}

}  // namespace

Guest::~Guest() {
  loans_.take_back_all(*this);
  loans_.announce_returns();
}

Result<> Guest::start(os::Descriptor socket, std::function<void()> on_end) {
  socket_.reset(std::move(socket));
  return watch_.start(*socket_, [this, on_end = std::move(on_end)] {
    if (!serve_next()) on_end();
  });
}

bool Guest::is_writing_to(core::Range range) const noexcept {
  const auto* board = reinterpret_cast<const WriteBoard*>(board_.bytes().data());
  return board != nullptr && board->has_write_to(range);
}

void Guest::dismiss() noexcept {
  if (!is_dismissed_) is_dismissed_ = send(socket_.get(), {.status = Status::busy}, -1).has_value();
}

bool Guest::serve_next() noexcept {
  Question question;
  auto packet = os::receive_packet(socket_.get(), std::as_writable_bytes(std::span(&question, 1)));
  if (packet ? packet->size == 0 : packet.error() == ECONNRESET) return false;
  // One at a time, so that a long copy holds up nobody else.
  watch_.repeat();
  if (!packet || question.count > Question::max_ranges || packet->size != question.bytes().size())
    return true;
  if (question.kind == Kind::give_back) {
    for (const core::Range ids : question.used_ranges()) loans_.take_back(*this, ids.begin);
    loans_.announce_returns();
  } else if (question.kind == Kind::fill_step || question.kind == Kind::empty_step) {
    if (bounce_.has_buffer()) bounce(question);
  } else {
    answer(question, std::move(packet->descriptor));
  }
  return true;
}

Result<Loans::Parcel> Guest::prepare(const Question& question, os::Descriptor descriptor) {
  if (question.kind == Kind::ping) return Loans::Parcel();
  if (question.kind == Kind::fetch) return loans_.fetch(*this, question.loan, question.index);
  if (question.kind != Kind::borrow && !descriptor) {
    return core::fail_system(EMFILE, "the token's owner cannot take a descriptor");
  }
  if (question.kind == Kind::set_buffer) {
    PINPOOL_TRY(bounce_.set_buffer(std::move(descriptor)));
    return Loans::Parcel();
  }
  const Exposed* exposed = exposures_.find(question.token);
  if (exposed == nullptr) return revoked();
  if (question.kind == Kind::greet) {
    if (process::stage() == process::Stage::terminated) {
      return core::fail_literal(Status::peer_gone, "the token's owner has had the event terminate");
    }
    if (process::stage() >= process::Stage::dismissing) {
      return core::fail_literal(Status::busy,
                                "the token's owner is in a checkpoint; try again once it goes on");
    }
    auto board = map_peers_file(descriptor.get(), WriteBoard::file_size, os::Rights::read);
    PINPOOL_TRY(board);
    board_ = std::move(*board);
    return Loans::Parcel{{}, nullptr, {}, table_file_};
  }
  const core::Range needed = question.ranges[0];
  if (needed.size() == 0) return core::fail_literal(Status::invalid_argument, "the range is empty");
  PINPOOL_TRY(check_use(question.token, exposed->terms, needed, Rights{}));
  return loans_.lend(*this, *exposed, needed, question.ranges[1], question.may_use_xpmem != 0);
}

void Guest::answer(const Question& question, os::Descriptor descriptor) noexcept {
  Answer answer{.serial = question.serial, .kind = question.kind};
  const auto answered = core::guarded([&]() -> Result<> {
    const auto parcel = prepare(question, std::move(descriptor));
    PINPOOL_TRY(parcel);
    answer.loan = parcel->loan;
    if (const Export* exported = parcel->exported) {
      answer.exported = exported->range;
      answer.bytes.assign(
          {reinterpret_cast<const char*>(exported->bytes.data()), exported->bytes.size()});
    }
    const auto sent = send(socket_.get(), answer, parcel->descriptor);
    if (sent) return {};
    if (question.kind == Kind::borrow) loans_.take_back(*this, answer.loan.id);
    return core::fail_system(sent.error(), "the token's owner cannot pass a descriptor");
  });
  if (answered) return;
  answer.status = answered.status();
  answer.system_errno = answered.error().system_errno();
  answer.bytes.assign(answered.error().message());
  (void)send(socket_.get(), answer, -1);
}

void Guest::bounce(const Question& question) noexcept {
  const bool fills = question.kind == Kind::fill_step;
  const auto needed = static_cast<unsigned>(fills ? Rights::read : Rights::write);
  const Exposed* exposed = exposures_.find(question.token);
  const bool is_allowed = exposed != nullptr && exposed->terms.is_host() &&
                          (Head::of(question.token).rights & needed) != 0 &&
                          std::ranges::all_of(question.used_ranges(), [&](core::Range range) {
                            return range.begin <= range.end && exposed->terms.range.contains(range);
                          });
  bounce_.serve(fills, question.index, question.used_ranges(), is_allowed ? 0 : EACCES);
}

// If the socket is full, it has news in it that the peer has yet to read.
void Guest::send_news() noexcept { (void)send(socket_.get(), Answer(), -1); }

}  // namespace pinpool::peer
