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
        stretch.local != nullptr && try_mapped(token, direction, stretch, choose(how))) [[likely]]
      return {};
    return copy(token, direction, std::span(&stretch, stretch.remote.size() != 0 ? 1 : 0), how);
  }
  Result<> copy(const Token& token, Rights direction, std::span<const Stretch> stretches,
                Copy how) noexcept;
  /// Two lists that have as many bytes, each given by its length and a function of the index.
  Result<> copy_lists(const Token& token, Rights direction, std::size_t remote_count,
                      const std::function<RemoteRange(std::size_t)>& remote,
                      std::size_t local_count,
                      const std::function<std::span<const std::byte>(std::size_t)>& local,
                      Copy how) noexcept;
  Result<Way> way(const Token& token, RemoteRange range) noexcept;

 private:
  [[nodiscard]] Copy choose(Copy how) const noexcept {
    return how == Copy::automatic ? cache_.settings().copy : how;
  }
  bool try_mapped(const Token& token, Rights direction, Stretch stretch, Copy how) noexcept;
  [[nodiscard]] std::optional<Way> way_to_map(const Target& target, core::Range range,
                                              Copy how) const;
  Result<> copy_checked(const Target& target, const Transfer& transfer, Copy how);
  Result<> copy_through(const Target& target, Rights direction, const Stretch& stretch,
                        std::byte* mapped);
  Result<> copy_mapped(const Target& target, Rights direction, const Stretch& stretch, Copy how);
  Result<> copy_unmapped(Contact& contact, const Transfer& transfer, Copy how);

  ImportCache& cache_;
};

}  // namespace pinpool::peer
