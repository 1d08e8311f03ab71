#pragma once

#include <pinpool/units.hpp>

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace bench {

using namespace pinpool::literals;

/// Blocks of log-uniform sizes, of which a random one is replaced in each step.
struct Churn {
  std::size_t least;
  std::size_t most;
  std::size_t live;

  struct Step {
    std::uint32_t slot;
    std::uint32_t size;
  };

  [[nodiscard]] std::uint32_t draw_size(std::mt19937_64& random) const {
    std::uniform_real_distribution<double> exponent(std::log(least), std::log(most));
    return static_cast<std::uint32_t>(std::exp(exponent(random)));
  }

  /// Drawn beforehand, so that drawing is not timed. The first `live` steps fill the slots.
  [[nodiscard]] std::vector<Step> steps(std::size_t count, unsigned seed) const {
    std::mt19937_64 random(seed);
    std::vector<Step> all(live + count);
    for (std::size_t index = 0; index < all.size(); ++index) {
      all[index] = {static_cast<std::uint32_t>(index < live ? index : random() % live),
                    draw_size(random)};
    }
    return all;
  }
};

inline constexpr Churn small_churn{16, 64_KiB, 10'000};
inline constexpr Churn large_churn{128_KiB, 16_MiB, 1'000};

}  // namespace bench
