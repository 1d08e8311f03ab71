#include "support/crashes.hpp"

namespace test {

void seal(std::span<std::byte> bytes) {
  const std::uint64_t size = bytes.size();
  std::memcpy(bytes.data(), &size, sizeof size);
  stamp(bytes.subspan(sizeof size), size);
}

Block make_sealed(Pool& pool, std::size_t size) {
  Block block = pool.allocate(size).value();
  seal(block.bytes());
  return block;
}

bool is_sealed(const void* block) {
  const auto* bytes = static_cast<const std::byte*>(block);
  const std::uint64_t size = number_in({bytes, 8});
  return size >= 8 && size < 1_GiB && has_stamp({bytes + 8, size - 8}, size);
}

Survivor::Survivor(Pool& pool) : pool_(pool) {
  for (const std::size_t size : {64UL, 700UL, 5000UL, 20_KiB, 100_KiB}) {
    blocks_.push_back(make_sealed(pool, size));
  }
  pool.sender(channel, {.capacity = capacity}).value();
  // Failing makes this thread give up its slabs.
  (void)pool.allocate(pool.stats()->max_size);
}

testing::AssertionResult Survivor::gets_everything_back() {
  if (auto sound = is_ok(pool_.check()); !sound) return sound;
  pool_.reclaim().value();
  for (const Member& member : pool_.members().value()) {
    if (member.state == MemberState::left) pool_.reclaim(member.id).value();
  }
  if (pool_.members()->size() != 1) return testing::AssertionFailure() << "a record is still taken";

  auto receiver = pool_.receiver(channel).value();
  while (auto message = receiver.receive(0s)) blocks_.push_back(std::move(message->block()));
  for (Block& block : blocks_) {
    if (!block) continue;
    if (!is_sealed(block.data())) return testing::AssertionFailure() << "a block was overwritten";
    if (auto freed = is_ok(pool_.free(block.release())); !freed) return freed;
  }
  pool_.sender(channel)->send(bytes_of(1), 0s).value();
  receiver.receive(0s).value();
  return is_all_free(pool_);
}

}  // namespace test
