#include "harness/payload.hpp"

#include <algorithm>
#include <stdexcept>

namespace bench {

void write_payload(std::span<std::byte> bytes, std::uint64_t number) {
  std::fill_n(reinterpret_cast<std::uint64_t*>(bytes.data()), bytes.size() / sizeof number, number);
}

void check_payload(std::span<const std::byte> bytes, std::uint64_t number) {
  const std::span words(reinterpret_cast<const std::uint64_t*>(bytes.data()),
                        bytes.size() / sizeof number);
  std::uint64_t differences = 0;
  for (const std::uint64_t word : words) differences |= word ^ number;
  if (differences != 0) throw std::runtime_error("the wrong bytes came");
}

Buffer::Buffer(std::size_t size, int sharing) {
  void* const memory =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  bytes_ = {static_cast<std::byte*>(memory), size};
}

Buffer::~Buffer() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace bench
