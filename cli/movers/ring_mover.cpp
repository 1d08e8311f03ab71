#include "core/error.hpp"
#include "movers/mover.hpp"
#include "movers/ring.hpp"

namespace pinpool::cli {
namespace {

class RingMover final : public Mover {
 public:
  RingMover(Ring ring, Registrar registrar)
      : ring_(std::move(ring)), registrar_(std::move(registrar)) {}

  [[nodiscard]] const Registrar& registrar() const override { return registrar_; }
  Result<std::vector<std::byte>> read(const Piece& piece,
                                      std::span<const std::byte> range) override {
    return ring_.read(piece.keys.lkey, range);
  }
  Result<> write(const Piece& piece, std::span<std::byte> range,
                 std::span<const std::byte> bytes) override {
    return ring_.write(piece.keys.lkey, range, bytes);
  }

 private:
  Ring ring_;
  Registrar registrar_;
};

}  // namespace

Result<std::unique_ptr<Mover>> open_ring_mover(const IoUringOptions& options) {
  auto ring = Ring::open();
  PINPOOL_TRY(ring);
  auto registrar = Registrar::for_io_uring(ring->descriptor(), options);
  PINPOOL_TRY(registrar);
  return std::make_unique<RingMover>(std::move(*ring), std::move(*registrar));
}

}  // namespace pinpool::cli
