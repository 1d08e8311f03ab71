#pragma once

#include <sys/types.h>
#include <pinpool/result.hpp>

#include <cstddef>
#include <vector>

// Our own declarations of libxpmem. A test compares them with xpmem.h where that is installed.

namespace pinpool::xpmem {

using Id = long long;  // NOLINT(google-runtime-int): of a segment or a permit

struct Address {
  Id permit;
  off_t offset;
};

inline constexpr int read_write = 2;
inline constexpr int permit_by_mode = 1;

/// libxpmem, loaded on first use and never unloaded. Each call gives -1 and sets errno on failure.
struct Library {
  /// `unsupported`, with the remedy, unless this process can use XPMEM. It is tried once, and once
  /// more in a child of fork; the answer lasts for ever.
  static const Result<Library>& load();

  /// False once the program has closed libxpmem's descriptor. The driver has then ended all of this
  /// process's segments and attachments, and a call would go to whichever file has that number.
  [[nodiscard]] bool has_descriptor() const noexcept;

  std::vector<int> descriptors;  ///< A child of fork has its parent's too.
  dev_t device = 0;

  int (*version)();
  Id (*make)(void* begin, std::size_t size, int permit_type, void* permit_value);
  int (*remove)(Id segment);
  Id (*get)(Id segment, int flags, int permit_type, void* permit_value);
  /// Detaches what the permit has attached, too.
  int (*release)(Id permit);
  void* (*attach)(Address address, std::size_t size, void* place);
};

}  // namespace pinpool::xpmem
