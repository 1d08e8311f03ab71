#include "peer/guest.hpp"

#include "os/unix_socket.hpp"

namespace pinpool::peer {
namespace {

using Kind = Question::Kind;

os::SysResult<> send(int socket, const Answer& answer, int descriptor) noexcept {
  return os::send_packet(socket, std::as_bytes(std::span(&answer, 1)),
                         std::span(&descriptor, descriptor >= 0 ? 1 : 0));
}

void put_error(Answer& answer, const Error& error) noexcept {
  answer.status = error.status();
  answer.system_errno = error.system_errno();
  answer.bytes.assign(error.message());
}

}  // namespace

Guest::~Guest() {
  loans_.take_back_all(*this);
  loans_.announce_returns();
}

Result<> Guest::start(os::Descriptor socket, std::function<void()> on_end) {
  socket_.reset(std::move(socket));
  return watch_.start(socket_.get(), [this, on_end = std::move(on_end)] {
    // Without memory, a question may be lost, so the connection cannot go on.
    if (!core::guarded([this]() -> Result<bool> { return serve_next(); }).value_or(false)) on_end();
  });
}

bool Guest::serve_next() {
  Question question;
  auto packet = os::receive_packet(socket_.get(), std::as_writable_bytes(std::span(&question, 1)));
  if (!packet) return packet.error() == EAGAIN;
  if (question.count > Question::max_ranges || packet->size != question.bytes().size() ||
      !serve(question, *packet)) {
    return false;
  }
  // One at a time, so that a long copy holds up nobody else.
  watch_.repeat();
  return true;
}

bool Guest::serve(const Question& question, os::Packet& packet) {
  switch (question.kind) {
    case Kind::greet:
    case Kind::borrow:
    case Kind::fetch:
      answer(question);
      return true;
    case Kind::set_buffer: {
      Answer reply{.serial = question.serial, .kind = question.kind};
      if (packet.descriptors.empty()) {
        put_error(reply, core::fail_system(EMFILE, "cannot take a bounce buffer").value());
      } else if (!bounce_.set_buffer(std::move(packet.descriptors.front()))) {
        put_error(reply, core::fail_system(ENOMEM, "cannot map a bounce buffer").value());
      }
      (void)send(socket_.get(), reply, -1);
      return true;
    }
    case Kind::give_back:
      for (const core::Range ids : question.used_ranges()) loans_.take_back(*this, ids.begin);
      loans_.announce_returns();
      return true;
    case Kind::fill_step:
    case Kind::empty_step:
      if (bounce_.has_buffer()) bounce(question);
      return bounce_.has_buffer();
  }
  return false;
}

Result<Loans::Parcel> Guest::prepare(const Question& question) {
  if (question.kind == Kind::fetch) return loans_.fetch(*this, question.loan, question.index);
  const Exposed* exposed = exposures_.find(question.token);
  if (exposed == nullptr) return revoked();
  if (question.kind == Kind::greet) return Loans::Parcel{{}, nullptr, {}, table_file_};
  const core::Range needed = question.ranges[0];
  if (needed.size() == 0) return core::fail_literal(Status::invalid_argument, "the range is empty");
  PINPOOL_TRY(check_use(question.token, exposed->terms, needed, Rights{}));
  return loans_.lend(*this, *exposed, needed, question.ranges[1], question.may_use_xpmem != 0);
}

void Guest::answer(const Question& question) {
  Answer answer{.serial = question.serial, .kind = question.kind};
  const auto parcel = prepare(question);
  if (!parcel) {
    put_error(answer, parcel.error());
    (void)send(socket_.get(), answer, -1);
    return;
  }
  answer.loan = parcel->loan;
  if (const Export* exported = parcel->exported) {
    answer.exported = exported->range;
    answer.bytes.assign(
        {reinterpret_cast<const char*>(exported->bytes.data()), exported->bytes.size()});
  }
  const auto sent = send(socket_.get(), answer, parcel->descriptor);
  if (sent) return;
  if (question.kind == Kind::borrow) loans_.take_back(*this, answer.loan.id);
  put_error(answer, core::fail_system(sent.error(), "cannot pass a descriptor").value());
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
