#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>

#include "movers/mover.hpp"
#include "support/pools.hpp"
#include "support/registrar.hpp"

/// A host may lack a device. The guest has them all, so there a skip would hide a fault.
#define SKIP_UNLESS_OPEN(result)                                                       \
  if (const auto& opened = (result); !opened) {                                        \
    if (opened.status() == ::pinpool::Status::unsupported && !::test::is_in_guest()) { \
      GTEST_SKIP() << opened.error().message();                                        \
    }                                                                                  \
    FAIL() << opened.error().message();                                                \
  }

namespace test {

using cli::Mover;
using Bytes = std::span<std::byte>;

enum class MoverKind { ring, rdma };

inline constexpr Access writable = Access::local_write | Access::remote_write;

inline bool is_in_guest() { return std::getenv("IN_GUEST") != nullptr; }

inline std::string name_of(MoverKind kind) { return kind == MoverKind::ring ? "ring" : "rdma"; }

inline Result<std::unique_ptr<Mover>> open_mover(MoverKind kind,
                                                 std::optional<std::size_t> max_piece = {}) {
  return kind == MoverKind::ring ? cli::open_ring_mover({.max_piece = max_piece})
                                 : cli::open_rdma_mover({.max_piece = max_piece});
}

inline void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  ASSERT_EQ(::setrlimit(resource, &limit), 0);
}

/// Whether the device reads what the CPU wrote to the range, and the CPU what the device wrote.
inline testing::AssertionResult moves_both_ways(Mover& mover, const Piece& piece, Bytes range) {
  static std::uint64_t seed = 0;
  stamp(range, ++seed);
  auto bytes = mover.read(piece, range);
  if (!bytes) return is_ok(bytes);
  if (!std::ranges::equal(*bytes, range)) {
    return testing::AssertionFailure() << "the device read other bytes";
  }
  stamp(*bytes, ++seed);
  if (auto written = is_ok(mover.write(piece, range, *bytes)); !written) return written;
  return testing::AssertionResult(std::ranges::equal(*bytes, range))
         << "comparing what the device wrote";
}

}  // namespace test
