#include <rapidcheck.h>

#include <map>

#include "support/kinds.hpp"

namespace test {
namespace {

class Model : public EveryKind {};
INSTANTIATE_TEST_SUITE_P(, Model, EveryKind::all(), EveryKind::name);

constexpr std::size_t largest_pool = 8_MiB;
constexpr std::size_t piece_size = 1_MiB;

/// A pool beside a map of the blocks that should be live in it.
class Modelled {
 public:
  Modelled(Pool pool, bool is_shared, bool is_exact) : is_exact_(is_exact) {
    members_.push_back(std::move(pool));
    if (is_shared) members_.push_back(join(members_[0]));
  }

  void apply(std::uint32_t operation, std::uint32_t first, std::uint32_t second) {
    Pool& pool = members_[operation / 16 % members_.size()];
    const std::size_t size = first % (std::size_t{2} << (second % 21));
    switch (operation % 16) {
      case 0:
        RC_ASSERT(pool.trim().has_value());
        break;
      case 1:
        free_what_is_not_live(pool, first % pool.size());
        break;
      case 2:
      case 3:
        if (!live_.empty()) resize(pool, pick(operation), size);
        break;
      case 4:
      case 5:
      case 6:
      case 7:
      case 8:
        if (!live_.empty()) free(pool, pick(first));
        break;
      case 9:
        add(pool, size, std::size_t{1} << (operation / 32 % 21));
        break;
      case 10:
        for (std::uint32_t count = operation / 32 % 200; count > 0; --count) {
          add(pool, size % 2000, 0);
        }
        break;
      default:
        add(pool, size, 0);
    }
    pool.check().value();
  }

  void finish() {
    while (!live_.empty()) free(members_.back(), live_.begin()->first);
    members_.erase(members_.begin() + 1, members_.end());
    RC_ASSERT(static_cast<bool>(is_all_free(members_[0])));
  }

 private:
  struct Live {
    std::size_t size;
    std::size_t room;
    std::uint64_t seed;
  };

  [[nodiscard]] std::size_t pick(std::uint32_t number) const {
    return std::next(live_.begin(), static_cast<std::ptrdiff_t>(number % live_.size()))->first;
  }

  void remember(Pool& pool, void* block, std::size_t size) {
    const auto offset = static_cast<std::size_t>(static_cast<std::byte*>(block) - pool.base());
    const std::size_t room = pool.block_size(block).value();
    RC_ASSERT(room >= size && offset + room <= pool.size());
    RC_ASSERT(room > piece_size || offset % piece_size + room <= piece_size);
    const auto next = live_.lower_bound(offset);
    RC_ASSERT(next == live_.end() || offset + room <= next->first);
    if (next != live_.begin()) {
      RC_ASSERT(std::prev(next)->first + std::prev(next)->second.room <= offset);
    }
    live_[offset] = {size, room, ++last_seed_};
    stamp({pool.base() + offset, size}, last_seed_);
  }

  /// With nothing kept by threads, a failure means that there really is no such gap.
  [[nodiscard]] bool has_gap(std::size_t size, std::size_t alignment) const {
    const auto round_up = [](std::size_t n, std::size_t step) {
      return (n + step - 1) / step * step;
    };
    size = round_up(std::max(size, 1UL), 4_KiB);
    const auto fits = [&](std::size_t start, std::size_t end) {
      start = round_up(start, std::max(alignment, 1UL));
      if (size <= piece_size && start % piece_size + size > piece_size) {
        start = round_up(start, piece_size);
      }
      return start + size <= end;
    };
    std::size_t start = 0;
    for (const auto& [offset, block] : live_) {
      if (fits(start, offset)) return true;
      start = offset + block.room;
    }
    return fits(start, largest_pool);
  }

  void add(Pool& pool, std::size_t size, std::size_t alignment) {
    auto block = pool.allocate(size, alignment);
    if (!block) {
      RC_ASSERT(block.status() == Status::out_of_memory);
      RC_ASSERT(!is_exact_ || !has_gap(size, alignment));
      return;
    }
    RC_ASSERT(reinterpret_cast<std::uintptr_t>(block->data()) % std::max(alignment, 16UL) == 0UL);
    remember(pool, block->release(), size);
  }

  void resize(Pool& pool, std::size_t offset, std::size_t size) {
    const Live before = live_.at(offset);
    const auto block = pool.reallocate(pool.base() + offset, size);
    RC_ASSERT(block || block.status() == Status::out_of_memory);
    if (!block) return;
    RC_ASSERT(
        has_stamp({static_cast<std::byte*>(*block), std::min(size, before.size)}, before.seed));
    live_.erase(offset);
    remember(pool, *block, size);
  }

  void free(Pool& pool, std::size_t offset) {
    const Live block = live_.at(offset);
    RC_ASSERT(has_stamp({pool.base() + offset, block.size}, block.seed));
    pool.free(pool.base() + offset).value();
    live_.erase(offset);
  }

  void free_what_is_not_live(Pool& pool, std::size_t offset) const {
    offset -= offset % 16;
    if (live_.contains(offset)) return;
    RC_ASSERT(pool.free(pool.base() + offset).status() == Status::invalid_argument);
  }

  std::vector<Pool> members_;
  std::map<std::size_t, Live> live_;
  std::uint64_t last_seed_ = 0;
  bool is_exact_;
};

TEST_P(Model, OperationSequencesMatch) {
  // Set RC_PARAMS to try other seeds.
  ::setenv("RC_PARAMS", "seed=1 max_success=60 max_size=400", 0);
  using Step = std::array<std::uint32_t, 3>;
  EXPECT_TRUE(rc::check([&] {
    const auto number = rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0U, 1U << 30U));
    const auto steps = *rc::gen::container<std::vector<Step>>(rc::gen::container<Step>(number));
    Modelled model(create({.size = 1_MiB, .max_size = largest_pool, .piece_size = piece_size}),
                   std::get<0>(GetParam()) == PoolKind::shared, !has_slabs());
    for (const auto& [operation, first, second] : steps) model.apply(operation, first, second);
    model.finish();
  }));
}

}  // namespace
}  // namespace test
