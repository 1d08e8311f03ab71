#include "payload.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "failure.hpp"
#include "random.hpp"

namespace soak {
namespace {

/// A prime, so that all of a mark's bits count.
constexpr std::size_t starts = 262'139;

/// Payloads are cut from this, which makes filling a memcpy and verifying a memcmp.
std::array<std::uint64_t, (largest_payload + starts) / 8 + 1> noise;

const std::byte* body_of(Mark mark, std::size_t size) {
  return std::as_bytes(std::span(noise)).data() +
         (static_cast<std::uint64_t>(mark) + size) % starts;
}

}  // namespace

void prepare_payloads() {
  Random random(0);
  for (std::uint64_t& word : noise) word = random.next();
}

void fill(std::span<std::byte> bytes, Mark mark) {
  std::memcpy(bytes.data(), &mark, sizeof mark);
  std::memcpy(bytes.data() + sizeof mark, body_of(mark, bytes.size()), bytes.size() - sizeof mark);
}

Mark verify(std::span<const std::byte> bytes, std::string_view what) {
  Mark mark{};
  if (bytes.size() < sizeof mark || bytes.size() > largest_payload) {
    fail("{} has {} bytes, as no payload has", what, bytes.size());
  }
  std::memcpy(&mark, bytes.data(), sizeof mark);
  const auto body = bytes.subspan(sizeof mark);
  const std::byte* const expected = body_of(mark, bytes.size());
  if (std::memcmp(body.data(), expected, body.size()) != 0) {
    fail("{} is wrong at byte {} of {}", what,
         std::mismatch(body.begin(), body.end(), expected).first - bytes.begin(), bytes.size());
  }
  return mark;
}

void verify(std::span<const std::byte> bytes, Mark expected, std::string_view what) {
  if (verify(bytes, what) != expected)
    fail("{} has another payload of {} bytes", what, bytes.size());
}

}  // namespace soak
