#pragma once

#include <pinpool/registrar.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

// Real devices that move bytes through a pin, for `pinpool selftest` and for the tests.

namespace pinpool::cli {

/// One thread at a time may move bytes. `range` lies in the piece; the CPU does not touch it.
class Mover {
 public:
  Mover() = default;
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  virtual ~Mover() = default;

  /// What it pins must be unpinned before the mover goes.
  [[nodiscard]] virtual const Registrar& registrar() const = 0;
  /// What the device finds in the pinned pages.
  virtual Result<std::vector<std::byte>> read(const Piece& piece,
                                              std::span<const std::byte> range) = 0;
  /// Has the device fill the range with `bytes`. The piece has local_write and remote_write.
  virtual Result<> write(const Piece& piece, std::span<std::byte> range,
                         std::span<const std::byte> bytes) = 0;
};

// Each gives `unsupported`, with the reason and the remedy, where this host lacks the device.

/// Fixed writes to and reads from a memfd, on a ring of its own.
Result<std::unique_ptr<Mover>> open_ring_mover(const IoUringOptions& options = {});
/// RDMA writes between two queue pairs of the first active device, which never leave it.
Result<std::unique_ptr<Mover>> open_rdma_mover(const VerbsOptions& options = {});

}  // namespace pinpool::cli
