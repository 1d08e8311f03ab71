#pragma once

#include "peer/bounce_buffer.hpp"
#include "peer/loans.hpp"
#include "process/service.hpp"

namespace pinpool::peer {

/// An owner's end of one import cache's connection. It runs on the service thread, and is guarded
/// by the StateLock.
class Guest final : private Borrower {
 public:
  Guest(Exposures& exposures, Loans& loans, int table_file) noexcept
      : exposures_(exposures), loans_(loans), table_file_(table_file) {}
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest();

  /// `on_end` must destroy the guest.
  Result<> start(os::Descriptor socket, std::function<void()> on_end);

 private:
  /// One question. False if the connection has ended, or must.
  bool serve_next();
  bool serve(const Question& question, os::Packet& packet);
  Result<Loans::Parcel> prepare(const Question& question);
  void answer(const Question& question);
  void bounce(const Question& question) noexcept;
  void send_news() noexcept override;

  Exposures& exposures_;
  Loans& loans_;
  int table_file_;
  process::UninheritedDescriptor socket_;
  BounceServer bounce_;
  process::Watch watch_;
};

}  // namespace pinpool::peer
