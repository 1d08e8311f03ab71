#include "bulk_copy.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <cstdint>
#include <cstring>

namespace pinpool::python {

void bulk_copy(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::size_t done = 0;
#ifdef __x86_64__
  // A large copy through the cache evicts what the caller makes its next batch in. glibc streams
  // only from a threshold that it derives from the whole host's cache.
  constexpr std::size_t least_streamed = std::size_t{4} << 20U;
  if (size >= least_streamed && reinterpret_cast<std::uintptr_t>(to) % sizeof(__m128i) == 0) {
    for (; size - done >= sizeof(__m128i); done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to + done, from + done, size - done);
}

}  // namespace pinpool::python
