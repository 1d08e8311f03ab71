#pragma once

#include <pinpool/export.h>
#include <pinpool/block.hpp>
#include <pinpool/hold.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace pinpool {

namespace detail {
class ChannelEnd;
class StandInState;
}  // namespace detail

inline constexpr std::size_t max_inline_bytes = 40;

/// A few inline bytes, with a block, a hold or neither.
class Message {
 public:
  /// The bytes of the block, whether it came as a block or as a hold, as Python's do. Empty if the
  /// message had neither. They last until the message ends, or the handle that is moved out of it.
  [[nodiscard]] std::span<std::byte> payload() const noexcept {
    return block_ ? block_.bytes() : hold_.bytes();
  }
  /// Empty if the message had none. The receiving member owns it.
  [[nodiscard]] Block& block() noexcept { return block_; }
  /// Empty if the message had none.
  [[nodiscard]] Hold& hold() noexcept { return hold_; }
  /// The inline bytes.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }

 private:
  friend struct detail::Handles;

  Block block_;
  Hold hold_;
  std::size_t size_ = 0;
  std::array<std::byte, max_inline_bytes> bytes_{};
};

/// Keeps one side of a channel open on behalf of a process that has yet to open it, so that the
/// other side does not hear that all peers have gone. It is no obstacle to an `exclusive` open. It
/// keeps its pool open, and does nothing in a child of fork.
class PINPOOL_API StandIn {
 public:
  StandIn(StandIn&& other) noexcept;
  StandIn& operator=(StandIn&& other) noexcept;
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

  /// Tells the other side that a peer has died: for a process that ended before it opened.
  void report_death() noexcept;

 private:
  friend class Endpoint;
  explicit StandIn(std::unique_ptr<detail::StandInState> state) noexcept;

  std::unique_ptr<detail::StandInState> state_;
};

/// What a Sender and a Receiver have in common. Either keeps its pool open, and may be used by
/// many threads at once. Its peers are the members that have the other side open.
///
/// A call that would have to wait fails with `peer_gone` once after a peer has died, and for as
/// long as all peers have gone (before the first one comes, it waits). For a death, the error's
/// system_errno() is EOWNERDEAD.
class PINPOOL_API Endpoint {
 public:
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  /// A descriptor that polls as readable when a call would not have to wait. Do not read or
  /// close it. A child of fork must ask for its own.
  Result<int> descriptor() noexcept;
  /// How many live members have the other side open.
  Result<std::size_t> peers() noexcept;
  Result<StandIn> stand_in() noexcept;
  [[nodiscard]] std::size_t capacity() const noexcept;
  /// How many messages senders have discarded from the channel to make room.
  [[nodiscard]] std::uint64_t dropped() const noexcept;

 protected:
  explicit Endpoint(std::unique_ptr<detail::ChannelEnd> end) noexcept;
  ~Endpoint();

 private:
  friend struct detail::Handles;

  std::unique_ptr<detail::ChannelEnd> end_;
};

class PINPOOL_API Sender : public Endpoint {
 public:
  /// A block for a message: as Pool::allocate() with a timeout, but a full pool counts as a full
  /// channel. So a wait ends with `peer_gone` as a send's does, and only when_full=block waits at
  /// all. With drop_oldest it drops messages for as long as that can make enough room.
  Result<Block> allocate(std::size_t size, TimeLimit timeout = forever, std::size_t alignment = 0);
  /// Waits up to `timeout` for room. Takes the block only if it succeeds.
  Result<> send(Block&& block, TimeLimit timeout = forever);
  Result<> send(Block&& block, std::span<const std::byte> bytes, TimeLimit timeout = forever);
  /// The message gets a hold of its own, so the same one can be sent to any number of receivers.
  Result<> send(const Hold& hold, TimeLimit timeout = forever);
  Result<> send(const Hold& hold, std::span<const std::byte> bytes, TimeLimit timeout = forever);
  Result<> send(std::span<const std::byte> bytes, TimeLimit timeout = forever);

 private:
  friend struct detail::Handles;
  explicit Sender(std::unique_ptr<detail::ChannelEnd> end) noexcept;
};

class PINPOOL_API Receiver : public Endpoint {
 public:
  /// Takes the oldest message, waiting up to `timeout` for one.
  Result<Message> receive(TimeLimit timeout = forever);

 private:
  friend struct detail::Handles;
  explicit Receiver(std::unique_ptr<detail::ChannelEnd> end) noexcept;
};

}  // namespace pinpool
