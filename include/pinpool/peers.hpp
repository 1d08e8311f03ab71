#pragma once

#include <pinpool/export.h>
#include <pinpool/pinpool.h>
#include <pinpool/exposure.hpp>
#include <pinpool/registrar.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace pinpool {

/// How a peer's bytes are reached.
enum class Way { local, pool, xpmem, cma, bounce, cuda_ipc, cuda_vmm, importer };

/// Such as "cma". Null for what is no way.
PINPOOL_API const char* name_of(Way way) noexcept;

enum class Copy {
  automatic,  ///< "auto": in a call, as the option says; there, the fastest that works
  map,
  cma,
  bounce,
};

// NOLINTBEGIN(readability-redundant-member-init)

/// An option that is left unset takes the value of PINPOOL_PEERS_<NAME>, or else its default.
struct PINPOOL_API PeersOptions {
  /// The most that may be mapped, held or not. Default: no limit.
  std::optional<std::size_t> max_bytes{};
  /// Default: 16,384.
  std::optional<std::size_t> max_entries{};
  /// Whether a mapping stays after its last release. Default: true.
  std::optional<bool> leave_pinned{};
  /// Mappings of host memory round to this power of two, within the token's range. Default: 2 MiB.
  std::optional<std::size_t> attach_alignment{};
  /// Forces a way for copies of host memory. Default: automatic.
  std::optional<Copy> copy{};
  /// Whether to use XPMEM where it is loaded. Default: true.
  std::optional<bool> xpmem{};
  /// The GPU whose primary context opens CUDA memory. Default: the context that is current at the
  /// first such import.
  std::optional<std::size_t> device{};
  /// How long a call waits for a peer that is stopped. Default: 5 s.
  std::optional<TimeLimit> stall_timeout{};
  /// Prints the counters on standard error when the cache closes.
  std::optional<bool> print_stats{};

  static Result<PeersOptions> parse(std::string_view text) noexcept;
  Result<> set(std::string_view key, std::string_view value) noexcept;
  Result<> read_environment() noexcept;
};

// NOLINTEND(readability-redundant-member-init)

struct PeersStats {
  std::uint64_t hit = 0;       ///< maps that found a covering entry: valid + invalid
  std::uint64_t valid = 0;     ///< ...and used it
  std::uint64_t invalid = 0;   ///< ...whose memory the owner had freed
  std::uint64_t miss = 0;      ///< maps that found none; bypass counts as neither
  std::uint64_t evicted = 0;   ///< entries that made room for others, or were in their way
  std::uint64_t found = 0;     ///< finds that gave something
  std::uint64_t notfound = 0;  ///< the other finds
  std::uint64_t entries = 0;   ///< now, hidden and bypassing ones included
  std::uint64_t bytes_mapped = 0;
  std::uint64_t peers = 0;  ///< other processes that it knows now
  std::uint64_t cma_copies = 0;
  std::uint64_t bounce_copies = 0;
};

/// What a token stands for.
struct Grant {
  RemoteRange range;
  Rights rights = Rights::read;
  Memory memory = Memory::host;
  std::uint64_t peer = 0;  ///< the same in all tokens of one process
};

/// Opens the handles of another kind of memory, such as HIP's. Both return 0 or an errno value.
/// From open, ENOMEM and EEXIST mean "close something and try again". They run one at a time, also
/// on the library's threads, and must not throw or call the cache that runs them.
struct Importer {
  std::function<int(std::uint64_t peer, const Handle& handle, void*& local)>
      open;  ///< `peer` as in Grant
  std::function<int(void* local)> close;
};

/// Keeps a peer's bytes mapped. Any thread may release it. One that a child of fork inherits, or
/// that outlives its cache, can still be released.
class PINPOOL_API Mapping {
 public:
  Mapping() noexcept = default;
  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})),
        peers_(other.peers_),
        hold_(std::exchange(other.hold_, nullptr)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    Mapping taken(std::move(other));
    std::swap(bytes_, taken.bytes_);
    std::swap(peers_, taken.peers_);
    std::swap(hold_, taken.hold_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { release(); }

  explicit operator bool() const noexcept { return !bytes_.empty(); }
  /// Where the range that was asked for is in this process. It may be a GPU's memory.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }

  /// Another hold on the same bytes, whatever has become of their token.
  [[nodiscard]] Mapping retain() const noexcept {
    return {bytes_, peers_, pinpool_mapping_retain(hold_)};
  }
  void release() noexcept {
    bytes_ = {};
    pinpool_peers_release(peers_, std::exchange(hold_, nullptr));
  }

 private:
  friend class Peers;
  Mapping(std::span<std::byte> bytes, pinpool_peers* peers, pinpool_mapping* hold) noexcept
      : bytes_(bytes), peers_(peers), hold_(hold) {}

  std::span<std::byte> bytes_;
  pinpool_peers* peers_ = nullptr;
  pinpool_mapping* hold_ = nullptr;
};

/// The import cache: maps and copies what any number of other processes have exposed. All calls are
/// thread-safe, and a hit on a given range takes no lock. In a child of fork it starts empty.
class PINPOOL_API Peers {
 public:
  static Result<Peers> create(const PeersOptions& options = {}) noexcept;

  Peers(Peers&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Peers& operator=(Peers&& other) noexcept {
    Peers taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  /// Closes what is idle; what is held goes at its last release. No other thread may be in a call
  /// of the cache or of its mappings.
  ~Peers();

  Result<> add_importer(std::string_view name, Importer importer) noexcept;
  Result<Grant> describe(const Token& token) noexcept;

  // Mapping

  /// Any part of the token's range. `rights` are those that the caller needs, and the flags bypass
  /// or persist. Gives `unsupported` where nothing can map, and copying still works.
  Result<Mapping> map(const Token& token, RemoteRange range, Rights rights = Rights::read,
                      Flags flags = Flags::none) noexcept;
  /// All of it.
  Result<Mapping> map(const Token& token, Rights rights = Rights::read,
                      Flags flags = Flags::none) noexcept;
  /// As map, but gives `not_found` instead of mapping, and always without leave_pinned.
  Result<Mapping> find(const Token& token, RemoteRange range,
                       Rights rights = Rights::read) noexcept;

  // These three take mappings out of the cache, persistent ones too; each closes once it is idle.
  // The token only names the peer, and may have been revoked.

  Result<> drop(const Token& token, RemoteRange range) noexcept;
  Result<> drop(const Token& token) noexcept;
  Result<> flush() noexcept;

  // Copying. After a failure, any part of the bytes may have been copied. The local ones are in
  // host memory, unless the token is of CUDA memory.

  Result<> read(const Token& token, std::uint64_t address, std::span<std::byte> into,
                Copy copy = Copy::automatic) noexcept;
  Result<> write(const Token& token, std::uint64_t address, std::span<const std::byte> from,
                 Copy copy = Copy::automatic) noexcept;
  /// The two lists have as many bytes, and may divide them differently.
  Result<> read(const Token& token, std::span<const RemoteRange> from,
                std::span<const std::span<std::byte>> into, Copy copy = Copy::automatic) noexcept;
  Result<> write(const Token& token, std::span<const RemoteRange> into,
                 std::span<const std::span<const std::byte>> from,
                 Copy copy = Copy::automatic) noexcept;
  /// The way that a copy of the range would take now.
  Result<Way> way(const Token& token, RemoteRange range) noexcept;

  [[nodiscard]] PeersStats stats() const noexcept;
  /// Why a copy last fell back to the bounce buffer, or empty.
  [[nodiscard]] std::string_view fallback() const noexcept;

 private:
  explicit Peers(pinpool_peers* state) noexcept : state_(state) {}

  pinpool_peers* state_;
};

}  // namespace pinpool
