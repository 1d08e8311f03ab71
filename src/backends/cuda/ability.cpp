#include "backends/cuda/ability.hpp"

#include <array>

#include "backends/cuda/context.hpp"

namespace pinpool::cuda {

Result<std::string> describe_ability() {
  auto loaded = Driver::load();
  PINPOOL_TRY(loaded);
  const Driver& driver = **loaded;
  int version = 0;
  int count = 0;
  PINPOOL_TRY(driver.check(driver.get_version(&version), "cannot get CUDA's version"));
  PINPOOL_TRY(driver.check(driver.device_get_count(&count), "cannot count the GPUs"));
  if (count == 0) return driver.fail(Code::no_device, "cannot use CUDA");
  std::string text = core::format("driver for CUDA {}.{}", version / 1000, version % 1000 / 10);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    auto device = choose_device(driver, static_cast<std::size_t>(ordinal));
    PINPOOL_TRY(device);
    std::size_t memory = 0;
    PINPOOL_TRY(driver.check(driver.device_total_memory(&memory, *device), "cannot query a GPU"));
    text += core::format("; GPU {}: {}, {}, {} chunks by descriptor", ordinal,
                         device_name(driver, *device), core::size_text(memory),
                         can_share_chunks(driver, *device) ? "with" : "no");
  }
  return text;
}

std::string device_name(const Driver& driver, Device device) {
  std::array<char, 256> name{};
  if (driver.device_get_name(name.data(), name.size() - 1, device) != Code::success) {
    return "an unnamed device";
  }
  return name.data();
}

bool can_share_chunks(const Driver& driver, Device device) noexcept {
  return driver.has(device, DeviceAttribute::virtual_memory) &&
         driver.has(device, DeviceAttribute::posix_descriptors);
}

}  // namespace pinpool::cuda
