#include "c_api/common.hpp"

using pinpool::ArrayDescriptor;
namespace c_api = pinpool::c_api;

namespace {

static_assert(PINPOOL_MAX_ARRAY_DIMENSIONS == pinpool::max_array_dimensions);

pinpool::Result<std::vector<std::byte>> encode_c_array(const pinpool_array& array) {
  constexpr unsigned known = PINPOOL_ARRAY_READ_ONLY | PINPOOL_ARRAY_TENSOR | PINPOOL_ARRAY_STRIDED;
  if (array.dimensions > PINPOOL_MAX_ARRAY_DIMENSIONS || array.type > UINT8_MAX ||
      (array.flags & ~known) != 0) {
    return pinpool::core::fail(
        pinpool::Status::invalid_argument,
        "an array has {} dimensions, type {} and flags {}; the limits are {}, {} and {}",
        array.dimensions, array.type, array.flags, pinpool::max_array_dimensions,
        int{PINPOOL_FLOAT8_E5M2}, known);
  }
  const auto shape = std::span(array.shape).first(array.dimensions);
  const auto strides =
      std::span(array.strides).first((array.flags & PINPOOL_ARRAY_STRIDED) != 0 ? shape.size() : 0);
  return ArrayDescriptor{.type = static_cast<pinpool::ElementType>(array.type),
                         .shape = {shape.begin(), shape.end()},
                         .strides = {strides.begin(), strides.end()},
                         .offset = array.offset,
                         .read_only = (array.flags & PINPOOL_ARRAY_READ_ONLY) != 0,
                         .tensor = (array.flags & PINPOOL_ARRAY_TENSOR) != 0}
      .encode();
}

}  // namespace

pinpool_status pinpool_array_encode(const pinpool_array* array, void* bytes, size_t* size) {
  PINPOOL_REQUIRE(array);
  PINPOOL_REQUIRE(bytes);
  PINPOOL_REQUIRE(size);
  return c_api::deliver(pinpool::core::guarded([&] { return encode_c_array(*array); }),
                        [&](const std::vector<std::byte>& encoded) {
                          std::ranges::copy(encoded, static_cast<std::byte*>(bytes));
                          *size = encoded.size();
                        });
}

pinpool_status pinpool_array_decode(const void* bytes, size_t size, size_t block_size,
                                    pinpool_array* array) {
  if (size != 0) PINPOOL_REQUIRE(bytes);
  PINPOOL_REQUIRE(array);
  return c_api::deliver(ArrayDescriptor::decode(c_api::bytes_at(bytes, size), block_size),
                        [&](const ArrayDescriptor& decoded) {
                          *array = {};
                          array->type = static_cast<uint32_t>(decoded.type);
                          array->flags = PINPOOL_ARRAY_STRIDED;
                          if (decoded.read_only) array->flags |= PINPOOL_ARRAY_READ_ONLY;
                          if (decoded.tensor) array->flags |= PINPOOL_ARRAY_TENSOR;
                          array->offset = decoded.offset;
                          array->dimensions = decoded.shape.size();
                          std::ranges::copy(decoded.shape, &array->shape[0]);
                          std::ranges::copy(decoded.strides, &array->strides[0]);
                        });
}
