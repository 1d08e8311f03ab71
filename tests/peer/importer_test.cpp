// The import cache on an importer of the test's own.

#include <list>

#include "os/descriptor.hpp"
#include "support/registrar.hpp"
#include "support/remote.hpp"

namespace test {
namespace {

/// A device whose handles are one byte, with which it fills what it opens. As CUDA does, it refuses
/// to open what overlaps something that is open.
class Importers : public testing::Test {
 protected:
  // High, as Level Zero's addresses are.
  static constexpr std::uint64_t base = 0xffff'8000'1000'0000;

  void SetUp() override {
    const auto open = [this](std::uint64_t, const Handle& handle, void*& local) {
      const auto [address, size] = handle.allocation;
      if (open_.size() == capacity) return ENOMEM;
      for (const auto& [bytes, other] : open_) {
        if (address < other.address + other.size && other.address < address + size) return EEXIST;
      }
      local =
          open_.emplace_back(std::vector(size, handle.bytes[0]), handle.allocation).first.data();
      ++opens;
      return 0;
    };
    const auto close = [this](void* local) {
      EXPECT_EQ(open_.remove_if([=](const auto& each) { return each.first.data() == local; }), 1);
      return 0;
    };
    ASSERT_OK(peers->add_importer("device", {open, close}));
  }
  void TearDown() override {
    peers.reset();
    EXPECT_TRUE(open_.empty());
  }

  Offer view(RemoteRange allocation, int handle, std::size_t offset = 0, std::size_t size = 100) {
    return owner.run([=] {
      Offer made{{}, {allocation.address + offset, size}};
      const std::array bytes{static_cast<std::byte>(handle)};
      made.token =
          expose(made.bytes(), Rights::read, "device", {allocation, bytes}).value().release();
      return made;
    });
  }
  int first_byte(const Offer& offered) {
    return static_cast<int>(*peers->map(offered.token).value().data());
  }

  Remote owner;
  std::size_t capacity = SIZE_MAX;
  int opens = 0;
  std::optional<Peers> peers = make_peers();

 private:
  std::list<std::pair<std::vector<std::byte>, RemoteRange>> open_;
};

TEST_F(Importers, OneOpenServesAllViews) {
  const Mapping first = peers->map(view({base, 1_MiB}, 1).token).value();
  const Offer other = view({base, 1_MiB}, 1, 5000);
  EXPECT_EQ(peers->map(other.token).value().data(), first.data() + 5000);
  EXPECT_EQ(opens, 1);
  EXPECT_EQ(peers->describe(other.token).value().memory, Memory::custom);
  std::array<std::byte, 1> byte{};
  EXPECT_FAILS(peers->read(other.token, other.range.address, byte), unsupported, "map it");
}

TEST_F(Importers, AllocationsThatShareAPageAreKeptApart) {
  const Offer low = view({base, 512}, 1);
  const Offer high = view({base + 512, 512}, 2);
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_EQ(first_byte(low), 1);
    EXPECT_EQ(first_byte(high), 2);
  }
  EXPECT_EQ(counts(*peers), "hit=2 valid=2 miss=2");
}

TEST_F(Importers, OtherBytesAtTheSameAddressCountInvalid) {
  const Offer old = view({base, 1_MiB}, 1);
  EXPECT_EQ(first_byte(old), 1);
  EXPECT_EQ(first_byte(view({base, 1_MiB}, 2)), 2);
  EXPECT_FAILS(peers->map(old.token), not_found, "revoked");
  EXPECT_EQ(counts(*peers), "hit=1 invalid=1 miss=1");
}

TEST_F(Importers, EveryOldMappingInTheWayIsClosedFirst) {
  EXPECT_EQ(first_byte(view({base, 1_MiB}, 1)), 1);
  EXPECT_EQ(first_byte(view({base + 1_MiB, 1_MiB}, 2)), 2);
  EXPECT_EQ(first_byte(view({base, 4_MiB}, 3, 3_MiB)), 3);
  EXPECT_EQ(counts(*peers), "miss=3 evicted=2");
  EXPECT_EQ(opens, 3);
}

TEST_F(Importers, AnOldMappingThatIsHeldStaysAndIsNamed) {
  Mapping held = peers->map(view({base, 1_MiB}, 1).token).value();
  const Offer fresh = view({base, 1_MiB}, 2);
  EXPECT_FAILS(peers->map(fresh.token), busy, "still held");
  EXPECT_EQ(*held.data(), std::byte{1});
  EXPECT_EQ(counts(*peers), "hit=1 invalid=1 miss=1");
  held.release();
  EXPECT_EQ(first_byte(fresh), 2);
}

TEST_F(Importers, AFullDeviceEvicts) {
  capacity = 1;
  Mapping held = peers->map(view({base, page}, 1).token).value();
  const Offer next = view({base + 1_MiB, page}, 2);
  EXPECT_FAILS(peers->map(next.token), out_of_memory, "\"device\" cannot open");
  held.release();
  EXPECT_EQ(first_byte(next), 2);
  EXPECT_EQ(counts(*peers), "miss=3 evicted=1");
}

TEST_F(Importers, AHandleCanCarryADescriptor) {
  const Offer part = owner.run([] {
    const os::Descriptor file(::memfd_create("device", 0));
    EXPECT_EQ(::write(file.get(), "wxyz", 4), 4);
    Offer made{{}, {base + 1, 2}};
    made.token =
        expose(made.bytes(), Rights::read, "file", {{base, 4}, {}, file.get()}).value().release();
    return made;
  });
  const auto open = [id = peers->describe(part.token).value().peer](
                        std::uint64_t peer, const Handle& handle, void*& local) {
    EXPECT_EQ(peer, id);
    local = ::mmap(nullptr, page, PROT_READ, MAP_SHARED, handle.descriptor.value_or(-1), 0);
    return local == MAP_FAILED ? errno : 0;
  };
  ASSERT_OK(peers->add_importer("file", {open, [](void* local) { return ::munmap(local, page); }}));
  EXPECT_EQ(first_byte(part), 'x');
}

TEST_F(Importers, BadOnesAreRefused) {
  const Offer part = view({base, page}, 1);
  EXPECT_FAILS(make_peers().map(part.token), unsupported, "needs the importer \"device\"");
  const Importer some{[](std::uint64_t, const Handle&, void*&) { return EIO; },
                      [](void*) { return 0; }};
  EXPECT_FAILS(peers->add_importer("device", some), already_exists, "device");
  EXPECT_FAILS(peers->add_importer("", some), invalid_argument, "1 to 32 bytes");
  EXPECT_FAILS(peers->add_importer("other", {}), invalid_argument, "open and close");
  const std::vector<std::byte> bytes(Handle::max_size + 1);
  EXPECT_FAILS(expose(part.bytes(), Rights::read, "device", {{base, page}, bytes}), limit_reached,
               "512");
  EXPECT_FAILS(expose(part.bytes(), Rights::read, "device", {{base + 1, page}, {}}),
               invalid_argument, "outside the handle's allocation");
}

}  // namespace
}  // namespace test
