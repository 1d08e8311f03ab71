#pragma once

#include "peer/import_cache.hpp"
#include "peer/transfer.hpp"

namespace pinpool::peer {

/// Copies between this process and a peer, by the fastest way that works.
class Copier {
 public:
  explicit Copier(ImportCache& cache) noexcept : cache_(cache) {}

  /// One stretch, which may be empty.
  [[gnu::always_inline]] Result<> copy(const Token& token, Rights direction, Stretch stretch,
                                       Copy how) noexcept {
    if (static_cast<unsigned>(choose(how)) <= static_cast<unsigned>(Copy::map) &&
        stretch.local != nullptr && try_mapped(token, direction, stretch)) [[likely]]
      return {};
    return copy(token, direction, std::span(&stretch, stretch.remote.size() != 0 ? 1 : 0), how);
  }
  Result<> copy(const Token& token, Rights direction, std::span<const Stretch> stretches,
                Copy how) noexcept;
  Result<Way> way(const Token& token, RemoteRange range) noexcept;

 private:
  [[nodiscard]] Copy choose(Copy how) const noexcept {
    return how == Copy::automatic ? cache_.settings().copy : how;
  }
  bool try_mapped(const Token& token, Rights direction, Stretch stretch) noexcept;
  [[nodiscard]] std::optional<Way> way_to_map(const Target& target, core::Range range,
                                              Copy how) const;
  Result<> copy_checked(const Target& target, const Transfer& transfer, Copy how);
  Result<> copy_through(const Target& target, Rights direction, const Stretch& stretch,
                        std::byte* mapped);
  Result<> copy_mapped(const Target& target, Rights direction, const Stretch& stretch);
  Result<> copy_unmapped(Contact& contact, const Transfer& transfer, Copy how);

  ImportCache& cache_;
};

/// Pairs two lists that have as many bytes. `Local` is a span of bytes.
template <class Local>
Result<std::vector<Stretch>> zip(std::span<const RemoteRange> remote,
                                 std::span<const Local> local) {
  std::vector<Stretch> stretches;
  auto buffer = local.begin();
  std::size_t taken = 0;
  const auto has_local_bytes = [&] {
    for (; buffer != local.end() && taken == buffer->size(); ++buffer) taken = 0;
    return buffer != local.end();
  };
  for (RemoteRange left : remote) {
    while (left.size != 0) {
      if (!has_local_bytes()) {
        return core::fail_literal(Status::invalid_argument,
                                  "the remote ranges have more bytes than the local buffers");
      }
      const std::size_t size = std::min(left.size, buffer->size() - taken);
      stretches.push_back(
          {range_of({left.address, size}), const_cast<std::byte*>(buffer->data()) + taken});
      left = {left.address + size, left.size - size};
      taken += size;
    }
  }
  if (!has_local_bytes()) return stretches;
  return core::fail_literal(Status::invalid_argument,
                            "the local buffers have more bytes than the remote ranges");
}

}  // namespace pinpool::peer
