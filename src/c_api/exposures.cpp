#include "c_api/peers.hpp"

using namespace pinpool;
using namespace pinpool::c_api;

static_assert(sizeof(Token) == PINPOOL_TOKEN_SIZE && Token::size <= PINPOOL_MAX_INLINE_BYTES &&
              Handle::max_size == PINPOOL_MAX_HANDLE_SIZE &&
              Handle::max_importer_name == PINPOOL_MAX_IMPORTER_NAME &&
              static_cast<unsigned>(Rights::read) == PINPOOL_READ &&
              static_cast<unsigned>(Rights::write) == PINPOOL_WRITE);

namespace {

pinpool_status deliver_token(Result<Exposure> exposure, pinpool_token* token) noexcept {
  *token = to_c(exposure ? exposure->release() : Token());
  return status_of(exposure);
}

}  // namespace

pinpool_status pinpool_token_parse(const void* bytes, size_t size, pinpool_token* token) {
  if (size != 0) PINPOOL_REQUIRE(bytes);
  PINPOOL_REQUIRE(token);
  return deliver(Token::parse(bytes_at(bytes, size)),
                 [&](const Token& parsed) { *token = to_c(parsed); });
}

pinpool_status pinpool_expose(const void* address, size_t length, unsigned rights,
                              pinpool_token* token) {
  PINPOOL_REQUIRE(token);
  return deliver_token(expose(bytes_at(address, length), Rights{rights}), token);
}

pinpool_status pinpool_expose_address_space(unsigned rights, pinpool_token* token) {
  PINPOOL_REQUIRE(token);
  return deliver_token(expose_address_space(Rights{rights}), token);
}

pinpool_status pinpool_expose_handle(const void* address, size_t length, unsigned rights,
                                     const char* importer, const pinpool_handle* handle,
                                     pinpool_token* token) {
  PINPOOL_REQUIRE(importer);
  PINPOOL_REQUIRE(handle);
  if (handle->size != 0) PINPOOL_REQUIRE(handle->bytes);
  PINPOOL_REQUIRE(token);
  Handle whole{{handle->address, handle->length}, bytes_at(handle->bytes, handle->size)};
  if (handle->descriptor != nullptr) whole.descriptor = *handle->descriptor;
  return deliver_token(expose(bytes_at(address, length), Rights{rights}, importer, whole), token);
}

pinpool_status pinpool_revoke(const pinpool_token* token) {
  PINPOOL_REQUIRE(token);
  if (Exposure(from_c(*token)).revoke()) return PINPOOL_OK;
  return report(Error::from_literal(
      Status::not_found,
      "cannot revoke the token: it is not this process's, or is revoked already"));
}

pinpool_status pinpool_withdraw(const void* address, size_t length, int64_t timeout_ns) {
  return status_of(withdraw(bytes_at(address, length), to_timeout(timeout_ns)));
}

pinpool_status pinpool_allow_ptrace(int allowed) { return status_of(allow_ptrace(allowed != 0)); }
