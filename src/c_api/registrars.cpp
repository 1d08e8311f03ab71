#include "c_api/registration.hpp"

using namespace pinpool;
using namespace pinpool::c_api;

static_assert(static_cast<unsigned>(Access::remote_atomic) == PINPOOL_ACCESS_REMOTE_ATOMIC &&
              static_cast<unsigned>(Flags::strong_ordering) == PINPOOL_STRONG_ORDERING &&
              static_cast<int>(PieceEvent::unpinning) == PINPOOL_PIECE_UNPINNING &&
              static_cast<int>(Memory::cuda) == PINPOOL_MEMORY_CUDA);

pinpool_status pinpool_registrar_create(pinpool_pin_fn pin, pinpool_unpin_fn unpin, void* context,
                                        const char* options, pinpool_registrar** registrar) {
  PINPOOL_REQUIRE(pin);
  PINPOOL_REQUIRE(unpin);
  PINPOOL_REQUIRE(registrar);
  const auto pin_pages = [pin, context](const Request& request, Keys& keys) {
    const pinpool_pin_request pages{
        .struct_size = sizeof pages,
        .base = core::Range::of(request.range).bytes().data(),
        .length = request.range.size(),
        .access = static_cast<unsigned>(request.access) | static_cast<unsigned>(request.flags),
        .memory = static_cast<int>(request.memory),
        .device = request.device};
    return pin(context, &pages, &keys.handle);
  };
  const auto unpin_piece = [unpin, context](const Piece& piece) {
    return unpin(context, piece.keys.handle);
  };
  const auto create = [&](const RegistrarOptions& parsed) {
    return Registrar::from_callbacks(pin_pages, unpin_piece, parsed);
  };
  return deliver_handle(with_options<RegistrarOptions>(options, create), registrar);
}

pinpool_status pinpool_registrar_create_verbs(ibv_pd* domain, const char* options,
                                              pinpool_registrar** registrar) {
  PINPOOL_REQUIRE(domain);
  PINPOOL_REQUIRE(registrar);
  return deliver_handle(
      with_options<VerbsOptions>(options, std::bind_front(Registrar::for_verbs, domain)),
      registrar);
}

pinpool_status pinpool_registrar_create_io_uring(int ring, const char* options,
                                                 pinpool_registrar** registrar) {
  PINPOOL_REQUIRE(registrar);
  return deliver_handle(
      with_options<IoUringOptions>(options, std::bind_front(Registrar::for_io_uring, ring)),
      registrar);
}

pinpool_status pinpool_registrar_create_cuda(const char* options, pinpool_registrar** registrar) {
  PINPOOL_REQUIRE(registrar);
  return deliver_handle(with_options<CudaOptions>(options, Registrar::for_cuda), registrar);
}

void pinpool_registrar_destroy(pinpool_registrar* registrar) { delete registrar; }

size_t pinpool_registrar_max_piece(const pinpool_registrar* registrar) {
  return registrar != nullptr ? registrar->handle.max_piece() : 0;
}

int pinpool_registrar_is_on_demand(const pinpool_registrar* registrar) {
  return registrar != nullptr && registrar->handle.is_on_demand() ? 1 : 0;
}
