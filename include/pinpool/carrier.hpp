#pragma once

#include <pinpool/export.h>
#include <sys/types.h>
#include <pinpool/hold.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstdint>

namespace pinpool {

/// Where the bytes of a ticket are. Once the carrier has gone nobody can read them, so the pool
/// cancels the ticket; see Pool::issue_ticket(). A Carrier is a plain value, and keeps nothing
/// open.
class PINPOOL_API Carrier {
 public:
  /// The calling member's own memory. The ticket goes when that member's holds do.
  static Carrier this_member() noexcept;
  /// Anything that lasts that long, rounded up to a tenth of a second. It may be `forever`.
  static Carrier lasting(TimeLimit lifetime) noexcept;
  /// A shared block of the ticket's pool, which the caller holds while it passes this on.
  static Carrier block(Reference block) noexcept;
  /// A process in the caller's PID namespace.
  static Carrier process(pid_t process) noexcept;
  /// The pipe or the connected socket to which the ticket is about to be written. It has gone once
  /// no process has its reading end open. Any other file lasts for ever, and so does a socket where
  /// the kernel has no sock_diag. Gives `unsupported` if the socket leads to another host.
  /// It searches /proc, so keep the result for the next ticket.
  static Result<Carrier> writing_to(int descriptor) noexcept;

  /// True of a socket whose connection has not been accepted yet. Ask again for the next ticket:
  /// such a carrier is slower to judge, and may last as long as another connection to that server.
  [[nodiscard]] bool is_provisional() const noexcept;

  bool operator==(const Carrier&) const = default;

 private:
  friend struct detail::Handles;
  explicit Carrier(std::uint64_t word) noexcept : word_(word) {}

  std::uint64_t word_;
};

}  // namespace pinpool
