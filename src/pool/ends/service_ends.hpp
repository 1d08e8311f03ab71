// Request and reply. A service's ring has the requests, each with the address of an inbox that
// takes its one reply. A client reuses its inboxes, and raises an inbox's incarnation when it stops
// waiting. So a reply never waits for space, needs no matching, and is refused once nobody awaits
// it.
#pragma once

#include <vector>

#include "pool/ends/channel_end.hpp"

namespace pinpool::detail {

/// The inboxes of one client that no request is using.
class SpareInboxes {
 public:
  explicit SpareInboxes(std::shared_ptr<OpenSide> service) noexcept
      : service_(std::move(service)) {}
  SpareInboxes(const SpareInboxes&) = delete;
  SpareInboxes& operator=(const SpareInboxes&) = delete;
  ~SpareInboxes();

  Result<pool::Ring> take();
  /// Discards the inbox's reply if it has one, and shuts out one that is yet to come.
  void give_back(const pool::Ring& inbox) noexcept;

 private:
  std::shared_ptr<OpenSide> service_;
  core::Mutex<core::LockRank::leaf> mutex_;  // Guards the next two.
  std::array<unsigned, 64> indices_{};
  std::size_t count_ = 0;
};

/// A client's wait for one reply.
class ReplyReceiverEnd final : public ChannelEnd {
 public:
  using ChannelEnd::ChannelEnd;
  ~ReplyReceiverEnd() override;

  /// Takes an inbox, and gives the address to send with the request.
  Result<pool::ChannelAddress> prepare(std::shared_ptr<OpenSide> service,
                                       std::shared_ptr<SpareInboxes> spares);

 protected:
  [[nodiscard]] PeerLoss find_peer_loss() noexcept override;
  std::optional<core::Failure> report(PeerLoss loss) override;

 private:
  [[nodiscard]] bool has_received() const noexcept;

  std::shared_ptr<SpareInboxes> spares_;
  std::uint64_t first_position_ = 0;
};

class ClientEnd final : public ChannelEnd {
 public:
  using ChannelEnd::ChannelEnd;
  ~ClientEnd() override { stop_polling(); }

  /// `send(message)` sends the request through this end, with that message as the start.
  template <class Send>
  Result<std::unique_ptr<ReplyReceiverEnd>> request(std::span<const std::byte> bytes,
                                                    Timeout timeout, const Send& send) {
    return core::catching([&]() -> Result<std::unique_ptr<ReplyReceiverEnd>> {
      auto reply = make_reply_end();
      const auto address = prepare(*reply, timeout);
      PINPOOL_TRY(address);
      pool::Outgoing message{.bytes = bytes, .reply_to = *address};
      PINPOOL_TRY(send(message));
      return reply;
    });
  }

 protected:
  Result<> attach() override;

 private:
  [[nodiscard]] std::unique_ptr<ReplyReceiverEnd> make_reply_end() const;
  Result<pool::ChannelAddress> prepare(ReplyReceiverEnd& reply, Timeout timeout);

  std::shared_ptr<SpareInboxes> spares_;
};

/// A server's way to send one reply.
class ReplySenderEnd final : public ChannelEnd {
 public:
  ReplySenderEnd(Setup setup, const pool::Ring& inbox);
  ~ReplySenderEnd() override;

 protected:
  Result<> deliver(const pool::Outgoing& message, Timeout timeout) override;
  [[nodiscard]] std::optional<pool::Ring> find_blocker() const noexcept override { return {}; }
  [[nodiscard]] PeerLoss find_peer_loss() noexcept override { return {}; }
  [[nodiscard]] Result<std::size_t> count_peers() override;

 private:
  std::atomic<bool> has_replied_ = false;
};

class ServerEnd final : public ChannelEnd {
 public:
  using ChannelEnd::ChannelEnd;
  ~ServerEnd() override { stop_polling(); }

  /// Takes the oldest request whose reply is still awaited, and discards those before it.
  Result<std::unique_ptr<ReplySenderEnd>> receive_request(pool::Incoming& message, Timeout timeout);

 protected:
  /// A server outlives its clients.
  [[nodiscard]] PeerLoss find_peer_loss() noexcept override { return {}; }

 private:
  /// Marks the request as this member's. Gives its inbox, or nothing if nobody awaits the reply.
  Result<std::optional<pool::Ring>> claim(pool::ChannelAddress reply_to) noexcept;
};

}  // namespace pinpool::detail
