#pragma once

#include <pinpool/export.h>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

// The owner's side of reaching another process's memory. peers.hpp has the other.

namespace pinpool {

/// What a peer may do. The values share no bit with Access, which is what a device may do.
enum class Rights : unsigned {
  read = 1U << 8U,
  write = 1U << 9U,  ///< alone, it allows copies and no mapping
  read_write = read | write,
};

/// Plain bytes, which grant a range and rights to processes of the same user on this host. They fit
/// in a channel's message.
struct PINPOOL_API Token {
  static constexpr std::size_t size = 32;

  /// For bytes that came from outside: refuses what is truncated, damaged or of another host.
  static Result<Token> parse(std::span<const std::byte> bytes) noexcept;
  [[nodiscard]] std::span<const std::byte, size> bytes() const noexcept {
    return std::as_bytes(std::span(words));
  }
  bool operator==(const Token&) const = default;

  std::array<std::uint64_t, size / 8> words{};
};

/// Bytes as their owner addresses them.
struct RemoteRange {
  bool operator==(const RemoteRange&) const = default;

  std::uint64_t address = 0;
  std::size_t size = 0;
};

/// An allocation as an importer of the program's own knows it. Other bytes at the same addresses
/// mean that it has been freed.
struct Handle {
  static constexpr std::size_t max_size = 512;
  static constexpr std::size_t max_importer_name = 32;

  RemoteRange allocation;
  std::span<const std::byte> bytes;
  /// If the handle needs one. It stays the owner's; an importer gets a copy that lasts for its
  /// call.
  std::optional<int> descriptor{};  // NOLINT(readability-redundant-member-init)
};

/// Keeps a token valid. One that a child of fork inherits revokes nothing.
class PINPOOL_API Exposure {
 public:
  Exposure() noexcept = default;
  /// Takes over a token of this process's.
  explicit Exposure(const Token& token) noexcept : token_(token) {}
  Exposure(Exposure&& other) noexcept : token_(other.release()) {}
  Exposure& operator=(Exposure&& other) noexcept {
    Exposure taken(std::move(other));
    std::swap(token_, taken.token_);
    return *this;
  }
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure() { revoke(); }

  [[nodiscard]] const Token& token() const noexcept { return token_; }
  /// Refuses new uses; mappings that exist stay, and a write that is under way goes on. Tells
  /// whether the token was live.
  bool revoke() noexcept;
  /// Gives up the handle, and leaves the token valid.
  [[nodiscard]] Token release() noexcept { return std::exchange(token_, {}); }

 private:
  Token token_;
};

/// Host or CUDA memory, which must stay allocated until the token is revoked.
PINPOOL_API Result<Exposure> expose(std::span<const std::byte> range, Rights rights) noexcept;
/// A part of an allocation, for peers that have an importer of that name.
PINPOOL_API Result<Exposure> expose(std::span<const std::byte> range, Rights rights,
                                    std::string_view importer, const Handle& handle) noexcept;
/// All the host memory that this process has or will have.
PINPOOL_API Result<Exposure> expose_address_space(Rights rights) noexcept;

/// Revokes the tokens that overlap the range, but for those of the whole address space, and has
/// peers close their mappings of it. Success means that no peer maps it or is writing to
/// it, so that it may be freed. While one holds a mapping that overlaps it, if only for the sake of
/// a neighbour, it gives `timed_out`; call it again.
PINPOOL_API Result<> withdraw(std::span<const std::byte> range, TimeLimit timeout);

/// Lets, or no longer lets, all of this user's processes trace this one, which CMA needs under
/// Yama's ptrace_scope 1.
PINPOOL_API Result<> allow_ptrace(bool allowed = true) noexcept;

}  // namespace pinpool
