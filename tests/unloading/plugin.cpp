#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <string>

/// Leaves the library's threads running, and a key whose destructor is due in the calling thread.
extern "C" [[gnu::visibility("default")]] int use_pinpool() {
  auto pool = pinpool::Pool::create({.name = "unloading-" + std::to_string(::getpid())});
  if (!pool) return 1;
  const auto block = pool->allocate(100);
  return block && pinpool::expose(block->bytes(), pinpool::Rights::read) ? 0 : 1;
}
