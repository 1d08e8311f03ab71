#pragma once

#include <pinpool/pinpool.hpp>

#include <cstdint>
#include <string>

#include "io/progress.hpp"

namespace pinpool::cli {

/// The inline part of each message of a transfer.
struct Note {
  enum class Kind : std::uint64_t {
    hello = 0x70696e706f6f6c31,  ///< from each side first; the sender's has its guess of the size
    data,                        ///< with a block
    end,                         ///< from the sender, and then from the receiver as its receipt
  };

  Kind kind;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;
};

struct LinkOptions {
  PoolOptions pool;
  Timeout timeout = forever;  ///< for the other side to turn up
  bool quiet = false;
};

/// One side of a transfer: a pool, and a channel each way.
class Link {
 public:
  enum class Side { sender, receiver };
  static constexpr std::size_t blocks_in_flight = 8;

  /// Whichever side comes first creates the pool.
  Link(Side side, LinkOptions options);

  [[nodiscard]] Pool& pool() noexcept { return pool_; }
  [[nodiscard]] bool is_quiet() const noexcept { return quiet_; }
  [[nodiscard]] const char* other_side() const noexcept;

  /// Exchanges hellos, and returns the other side's. If that takes long, it says what it waits for.
  Note greet(std::uint64_t bytes, const Progress& progress);
  void send(const Note& note, Block block = {});
  /// Throws on a note of another kind than `data` or `end`.
  std::pair<Note, Block> receive();
  /// Waits for input, and throws if the other side goes meanwhile.
  void wait_for(int input);

 private:
  /// The command that the other side must run, and who can.
  [[nodiscard]] std::string describe_awaited() const;
  [[noreturn]] void fail(const Error& error) const;

  Side side_;
  std::string name_;
  Timeout timeout_;
  bool quiet_;
  Pool pool_;
  Receiver in_;
  Sender out_;
};

}  // namespace pinpool::cli
