#pragma once

#include <pinpool/channel.hpp>

#include <cstring>
#include <span>

#include "failure.hpp"

// Plain structs as a message's inline bytes.

namespace soak {

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class T>
T inline_value(const pinpool::Message& message) {
  T value;
  if (message.bytes().size() != sizeof value) {
    fail("a message has {} inline bytes, not {}", message.bytes().size(), sizeof value);
  }
  std::memcpy(&value, message.bytes().data(), sizeof value);
  return value;
}

}  // namespace soak
