// Tells when it starts, and then passes a struct whose size may differ between releases. Its own
// code needs none of the library's data, so lazy binding alone would let it start.

#include <pinpool/pinpool.hpp>

#include <cstdio>

int main() {
  if (std::puts("started") < 0 || std::fflush(stdout) != 0) return 1;
  return pinpool::Pool::create({.size = 4096}).has_value() ? 0 : 1;
}
