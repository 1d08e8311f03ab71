#include "allocation.hpp"

namespace pinpool::python {

nb::object allocate_block(const SharedMembership& membership, std::size_t size,
                          std::size_t alignment, nb::handle timeout) {
  Pool& pool = membership->pool;
  Wait wait(timeout);
  if (!wait.has_time())
    return HeldBlock::of(membership,
                         value_of(without_gil([&] { return pool.allocate(size, alignment); })));
  return HeldBlock::of(
      membership, allocate_within(wait, true, [&](Wait& each) {
        return each.run([&](Timeout slice) { return pool.allocate(size, slice, alignment); });
      }));
}

}  // namespace pinpool::python
