// Needs the guest of tools/run-in-guest, with host_peer.py behind its ivshmem device, and root.

#include <fcntl.h>
#include <linux/pci_regs.h>

#include <fstream>

#include "core/text.hpp"
#include "pool/state/handles.hpp"
#include "support/movers.hpp"
#include "support/windows.hpp"

namespace test {
namespace {

class Pci : public testing::Test {
 protected:
  void SetUp() override {
    const char* const address = std::getenv("GUEST_PCI_DEVICE");
    ASSERT_NE(address, nullptr) << "this overwrites a device, so it runs only in the guest";
    device = address;
    folder = "/sys/bus/pci/devices/" + device;
  }

  [[nodiscard]] Result<Pool> open(const std::string& options) const {
    return create_window(core::format("pci={},{}", device, options));
  }

  /// Has the host reverse a range of the BAR.
  void ask_host(const std::string& options, std::uint64_t offset, std::uint64_t length) const {
    Pool mailbox = open(options + ",size=24").value();
    mailbox.copy_in(mailbox.base() + 8, bytes_of(std::array{offset, length})).value();
    mailbox.copy_in(mailbox.base(), bytes_of(std::uint8_t{1})).value();
    ASSERT_TRUE(eventually([&] {
      return number_in(copied_out(mailbox, {mailbox.base(), 1})) == 0;
    })) << "nobody answers on the host; start the guest through host_peer.py";
  }

  void exchange_with_host(const std::string& options, std::string_view file) const {
    constexpr std::size_t offset = 1_MiB + 13;
    Pool pool = open(core::format("{},offset={}", options, offset)).value();
    EXPECT_EQ(pool.size(), 16_MiB - offset);
    EXPECT_FALSE(detail::Handles::state(pool)->source().payload().traits().can_be_dumped);
    std::string maps;
    std::getline(std::ifstream("/proc/self/maps"), maps, '\0');
    EXPECT_TRUE(maps.find(file) != std::string::npos) << maps;

    const auto round_trip = [&](const Block& block, std::vector<std::byte> bytes) {
      ask_host(options, offset + static_cast<std::size_t>(block.data() - pool.base()),
               bytes.size());
      std::ranges::reverse(bytes);
      EXPECT_TRUE(copied_out(pool, block.bytes().first(bytes.size())) == bytes);
    };
    for (const unsigned size : {3U, 777U, 100'001U}) {
      Block block = pool.allocate(size).value();
      const Block in_the_way = pool.allocate(size).value();
      const std::byte* const before = block.data();
      pool.copy_in(block.data(), noise(size, size)).value();
      block.resize(size + 50'000).value();
      EXPECT_NE(block.data(), before);
      round_trip(block, noise(size, size));
    }
    const Block whole = pool.allocate(pool.size(), 1).value();
    pool.copy_in(whole.data(), noise(5000, 1)).value();
    round_trip(whole, noise(5000, 1));
  }

  std::string device;
  std::string folder;
};

TEST_F(Pci, AnUncachedBarExchangesBytesWithTheHost) { exchange_with_host("bar=2", "/resource2\n"); }

TEST_F(Pci, AWriteCombiningOneDoesToo) {
  exchange_with_host("bar=2,write_combining=on", "/resource2_wc\n");
}

TEST_F(Pci, ABarIsTheSameByEverySpellingAndByItsFile) {
  Pool by_path = create_window("offset=8M,path=" + folder + "/resource2").value();
  EXPECT_FALSE(detail::Handles::state(by_path)->source().payload().traits().can_be_dumped);
  by_path.copy_in(by_path.base(), noise(100, 1)).value();
  Pool by_short_address = create_window("offset=8M,bar=2,pci=" + device.substr(5)).value();
  EXPECT_EQ(copied_out(by_short_address, {by_short_address.base(), 100}), noise(100, 1));
}

TEST_F(Pci, ABarOfLessThanAPageIsHandedOutWhole) {
  Pool registers = open("bar=0").value();
  EXPECT_EQ(registers.size(), 256U);
  EXPECT_EQ(fill_with(registers, 16).size(), 16U);
  // The first is the interrupt mask, which keeps what is written to it.
  registers.copy_in(registers.base(), bytes_of(std::uint32_t{0x1234})).value();
  EXPECT_EQ(number_in(copied_out(registers, {registers.base(), 4})), 0x1234U);
}

TEST_F(Pci, WhatCannotBeMappedIsRefusedWithTheReason) {
  EXPECT_FAILS(create_window("pci=7f:1f.7"), not_found, "no PCI device 0000:7f:1f.7");
  EXPECT_FAILS(create_window("path=" + folder + "/resource0"), invalid_argument,
               "give pci and bar");
  EXPECT_FAILS(open("bar=3"), not_found, "there is no BAR 3");
  EXPECT_FAILS(open("bar=0,write_combining=on"), unsupported, "prefetchable");
  EXPECT_FAILS(open("bar=2,offset=15M,size=2M"), invalid_argument, "past the end of BAR 2");
  // The machine's SMBus controller.
  EXPECT_FAILS(create_window("pci=00:1f.3,bar=4"), unsupported, "I/O ports");
  EXPECT_TRUE(Child([&] {
                become_user(54'321);
                EXPECT_FAILS(open("bar=2"), permission_denied, folder + "/resource2");
              }).succeeds());
}

TEST_F(Pci, ADeviceThatIsSwitchedOffIsRefusedWithARemedyThatWorks) {
  const os::Descriptor config(::open((folder + "/config").c_str(), O_RDWR));
  const std::uint8_t off = 0;
  ASSERT_EQ(::pwrite(config.get(), &off, 1, PCI_COMMAND), 1);
  EXPECT_FAILS(open("bar=2"), unsupported, "write 1 to " + folder + "/enable");
  std::ofstream(folder + "/enable") << 1;
  EXPECT_OK(open("bar=2"));
}

TEST_F(Pci, NeitherVerbsNorIoUringCanPinABar) {
  for (const MoverKind kind : {MoverKind::ring, MoverKind::rdma}) {
    const auto mover = open_mover(kind).value();
    Pool pool = open("bar=2,offset=1M,size=1M").value();
    const auto attachment = pool.attach(mover->registrar(), writable);
    EXPECT_FAILS(attachment, invalid_argument, "cannot pin the window on BAR 2");
    EXPECT_FAILS(attachment, invalid_argument, "PCI BAR");
    EXPECT_TRUE(is_all_free(pool));
  }
}

}  // namespace
}  // namespace test
