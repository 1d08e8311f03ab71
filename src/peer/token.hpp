#pragma once

#include <pinpool/exposure.hpp>

#include <cstdint>
#include <string>

#include "core/error.hpp"

// A token is a head, its owner's id and two secret words. The range lies in the owner's table.

namespace pinpool::peer {

using OwnerId = std::uint64_t;

inline constexpr std::size_t max_exposures = std::size_t{1} << 16U;

/// The head has a mark, these fields, a hash of the host and a checksum of the whole token.
struct Head {
  static constexpr unsigned slot_shift = 8;
  static constexpr unsigned rights_shift = 24;
  static constexpr unsigned writable_shift = 26;

  static Head of(const Token& token) noexcept {
    const std::uint64_t word = token.words[0];
    return {word >> slot_shift & (max_exposures - 1),
            static_cast<unsigned>(word >> rights_shift) & 3U,
            static_cast<unsigned>(word >> writable_shift) & 1U};
  }

  std::size_t slot;
  unsigned rights;
  unsigned maps_writable;  ///< 0 or 1; some ways cannot map without write access
};

inline OwnerId owner_of(const Token& token) noexcept { return token.words[1]; }
/// What the table has of the secret: enough to check a token, and too little to make one.
inline std::uint64_t fold_of(const Token& token) noexcept {
  return token.words[2] ^ token.words[3];
}

/// Reads anew which host this is. The other calls do so only if it is unknown.
void identify_host();
Token make_token(Head head, OwnerId owner, std::uint64_t secret, std::uint64_t other_secret);
/// Refuses what is damaged or of another host. It says nothing of whether the token is live.
Result<> check_form(const Token& token);

/// The abstract socket on which an owner listens.
std::string address_of(OwnerId owner);

}  // namespace pinpool::peer
