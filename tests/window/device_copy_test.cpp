// The copies that a window uses, in each variant that this CPU can run.

#include "os/device_copy.hpp"

#include <ucontext.h>

#include <csignal>
#include <ranges>

#include "support/registrar.hpp"
#include "support/windows.hpp"

namespace test {
namespace {

using os::DeviceCopier;

class DeviceCopy : public testing::TestWithParam<DeviceCopier> {};
INSTANTIATE_TEST_SUITE_P(, DeviceCopy,
                         testing::ValuesIn(DeviceCopier::available().begin(),
                                           DeviceCopier::available().end()),
                         [](const auto& test) {
                           return "width" + std::to_string(test.param.width);
                         });

TEST_P(DeviceCopy, EveryOffsetAndLengthArrivesAndNothingElseChanges) {
  const DeviceCopier& copier = GetParam();
  const auto source = noise(9000, 1);
  const auto background = noise(9000, 2);
  for (std::size_t offset = 0; offset < 64; ++offset) {
    for (std::size_t length = 0; length < 8900; length += length < 200 ? 1 : 1301) {
      const auto from = std::span(source).subspan(length % 61, length);
      auto expected = background;
      std::ranges::copy(from, &expected[offset]);
      std::array copies{background, background, background};
      copier.copy_in(&copies[0][offset], from);
      copier.copy_out({&copies[1][offset], length}, from.data());
      copier.copy_within(&copies[2][offset], from);
      for (const auto& copy : copies) {
        ASSERT_EQ(std::memcmp(copy.data(), expected.data(), copy.size()), 0)
            << length << " at " << offset;
      }
    }
  }
}

#if defined(__x86_64__)

/// Records each access to some pages: they are inaccessible, but for one instruction at a time.
class Tracer {
 public:
  struct Access {
    std::size_t offset;
    bool is_store;
    std::size_t changed;  ///< how many bytes
  };

  static std::vector<Access> trace(std::span<std::byte> pages, const std::function<void()>& body) {
    watched = pages;
    before.resize(pages.size());
    accesses.clear();
    accesses.reserve(10'000);
    handle(SIGSEGV, on_fault);
    handle(SIGTRAP, on_step);
    ::mprotect(pages.data(), pages.size(), PROT_NONE);
    body();
    ::mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE);
    return accesses;
  }

 private:
  static constexpr greg_t trap_flag = 0x100;
  static constexpr greg_t fault_of_store = 2;

  static void handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
    struct sigaction action{};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(signal, &action, nullptr);
  }
  static void on_fault(int /*signal*/, siginfo_t* info, void* context) {
    greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const auto offset =
        static_cast<std::size_t>(static_cast<std::byte*>(info->si_addr) - watched.data());
    if (offset >= watched.size()) std::abort();
    ::mprotect(watched.data(), watched.size(), PROT_READ | PROT_WRITE);
    std::memcpy(before.data(), watched.data(), watched.size());
    accesses.push_back({offset, (registers[REG_ERR] & fault_of_store) != 0, 0});
    registers[REG_EFL] |= trap_flag;
  }
  static void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
    const std::byte* const old = before.data();
    const std::byte* const now = watched.data();
    const std::size_t end = std::min(accesses.back().offset + 128, watched.size());
    for (std::size_t at = accesses.back().offset; at < end; ++at) {
      accesses.back().changed += old[at] != now[at] ? 1 : 0;
    }
    ::mprotect(watched.data(), watched.size(), PROT_NONE);
    static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL] &= ~trap_flag;
  }

  static inline std::span<std::byte> watched;
  static inline std::vector<std::byte> before;
  static inline std::vector<Access> accesses;
};

/// The stores, or the loads, go through the range once, each naturally aligned. A load's width is
/// taken to be the distance to the next. Gives the widest.
std::size_t expect_tiling(std::vector<Tracer::Access> accesses, bool stores, std::size_t begin,
                          std::size_t end) {
  std::erase_if(accesses, [&](const auto& access) { return access.is_store != stores; });
  std::size_t widest = 0;
  for (const auto& access : std::views::reverse(accesses)) {
    const std::size_t width = end - access.offset;
    EXPECT_TRUE(std::has_single_bit(width) && access.offset % width == 0)
        << width << " at " << access.offset;
    EXPECT_EQ(access.changed, stores ? width : 0);
    widest = std::max(widest, width);
    end = access.offset;
  }
  EXPECT_EQ(end, begin);
  return widest;
}

TEST_P(DeviceCopy, EachByteIsAccessedOnceByAnAlignedAccess) {
  EXPECT_TRUE(Child([] {
                const DeviceCopier& copier = GetParam();
                const Pages pages(1);
                std::vector ones(300, std::byte{1});
                for (const std::size_t at : {0UL, 1UL, 6UL, 20UL, 40UL, 63UL}) {
                  for (const std::size_t length : {1UL, 2UL, 7UL, 31UL, 65UL, 255UL}) {
                    std::ranges::fill(pages.all(), std::byte{0});
                    const auto accesses = Tracer::trace(pages.all(), [&] {
                      copier.copy_in(pages.at(0) + at, {ones.data(), length});
                      copier.copy_out({ones.data(), length}, pages.at(0) + at);
                    });
                    for (const bool stores : {true, false}) {
                      const std::size_t widest = expect_tiling(accesses, stores, at, at + length);
                      if (length == 255) EXPECT_EQ(widest, copier.width);
                    }
                  }
                }
              }).succeeds());
}

TEST(DeviceCopying, AWindowsReallocationUsesTheWidestVariant) {
  EXPECT_TRUE(
      Child([] {
        const Pages pages(4);
        Pool pool = window_over(pages.all().subspan(3));
        Block block = pool.allocate(4200, 1).value();
        const Block in_the_way = pool.allocate(1).value();
        const std::size_t room = pool.block_size(block.data()).value();
        std::ranges::fill(std::span(block.data(), room), std::byte{1});
        const auto accesses = Tracer::trace(pages.all(), [&] { block.resize(5000).value(); });
        const auto to = static_cast<std::size_t>(block.data() - pages.at(0));
        EXPECT_EQ(expect_tiling(accesses, false, 3, 3 + room), DeviceCopier::available()[0].width);
        EXPECT_EQ(expect_tiling(accesses, true, to, to + room), DeviceCopier::available()[0].width);
      }).succeeds());
}

#endif

}  // namespace
}  // namespace test
