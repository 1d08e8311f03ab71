#pragma once

#include "peer/bounce_buffer.hpp"
#include "peer/loans.hpp"
#include "peer/write_board.hpp"
#include "process/service.hpp"

namespace pinpool::peer {

/// An owner's end of one import cache's connection. It runs on the service thread, and is guarded
/// by the StateLock.
class Guest final : private Borrower {
 public:
  Guest(Exposures& exposures, Loans& loans, int table_file, pid_t pid) noexcept
      : exposures_(exposures), loans_(loans), table_file_(table_file), pid_(pid) {}
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest();

  /// `on_end` must destroy the guest.
  Result<> start(os::Descriptor socket, std::function<void()> on_end);
  [[nodiscard]] bool is_writing_to(core::Range range) const noexcept;
  /// Whether it has been given the table.
  [[nodiscard]] bool is_admitted() const noexcept { return !board_.bytes().empty(); }
  /// Asks the peer to close, once it holds nothing.
  void dismiss() noexcept;
  /// 0 if this PID namespace does not show it.
  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

 private:
  /// One question. False only once the peer has closed: until then it may use its loans.
  bool serve_next() noexcept;
  Result<Loans::Parcel> prepare(const Question& question, os::Descriptor descriptor);
  void answer(const Question& question, os::Descriptor descriptor) noexcept;
  void bounce(const Question& question) noexcept;
  void send_news() noexcept override;

  Exposures& exposures_;
  Loans& loans_;
  int table_file_;
  pid_t pid_;
  bool is_dismissed_ = false;
  process::UninheritedDescriptor socket_;
  BounceServer bounce_;
  os::Mapping board_;
  process::Watch watch_;
};

}  // namespace pinpool::peer
