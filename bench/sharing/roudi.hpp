#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdio>

namespace bench {

/// Runs iceoryx's daemon, with one pool of chunks, for as long as it lives. A machine can have only
/// one, so this throws if another is running, and leaves that one alone.
class RouDi {
 public:
  RouDi(std::size_t chunk_size, std::size_t chunks);
  RouDi(const RouDi&) = delete;
  RouDi& operator=(const RouDi&) = delete;
  ~RouDi() { stop(); }

 private:
  void stop() const;

  pid_t pid_ = 0;
  std::FILE* output_ = nullptr;
};

}  // namespace bench
