#pragma once

#include <deque>
#include <vector>

#include "stay.hpp"

namespace soak {

/// Exposes memory to the other members, and maps and reads theirs.
class Neighbours {
 public:
  Neighbours(Tally& tally, Random& random);

  void expose(Stay& stay);
  void visit(Stay& stay);
  /// Revokes all tokens, and closes all mappings.
  void let_go();

 private:
  /// The exposure comes last, so that it is revoked before its memory is freed.
  struct Offer {
    pinpool::Block block;
    std::vector<std::byte> private_bytes;
    pinpool::Exposure exposure;
  };
  /// A message's inline bytes.
  struct Invitation {
    pinpool::Token token;
    Mark mark{};
  };

  void follow(const Invitation& invitation);
  void map(const Invitation& invitation, pinpool::RemoteRange range);

  Tally& tally_;
  Random& random_;
  pinpool::Peers peers_;
  std::deque<Offer> offers_;
};

}  // namespace soak
