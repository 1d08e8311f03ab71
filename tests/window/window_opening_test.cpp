// Where a window may lie, and what it is to caches, registrars, peers and children.

#include <fcntl.h>
#include <pinpool/pinpool.h>
#include <sys/stat.h>

#include "core/range.hpp"
#include "core/text.hpp"
#include "support/movers.hpp"
#include "support/windows.hpp"

namespace test {
namespace {

TEST(WindowOpening, AFileHasTheBytesAtItsOffsetThroughTheCInterface) {
  const ScratchFile file(1_MiB);
  pinpool_pool* pool = nullptr;
  const std::string options = "path=" + file.path() + ", offset=0x3010, size=5000";
  ASSERT_EQ(pinpool_pool_create("window", options.c_str(), &pool), PINPOOL_OK);
  void* block = pinpool_alloc(pool, 5000, 0);
  EXPECT_EQ(block, pinpool_pool_base(pool));
  std::vector<std::byte> bytes(5000);
  EXPECT_EQ(pinpool_copy_in(pool, block, noise(5000, 1).data(), 5000), PINPOOL_OK);
  ASSERT_EQ(::pread(file.descriptor(), bytes.data(), 5000, 0x3010), 5000);
  EXPECT_EQ(bytes, noise(5000, 1));
  ASSERT_EQ(::pwrite(file.descriptor(), noise(5000, 2).data(), 5000, 0x3010), 5000);
  EXPECT_EQ(pinpool_copy_out(pool, bytes.data(), block, 5000), PINPOOL_OK);
  EXPECT_EQ(bytes, noise(5000, 2));
  EXPECT_EQ(pinpool_copy_out(pool, bytes.data(), block, 5001), PINPOOL_INVALID_ARGUMENT);
  EXPECT_EQ(pinpool_copy_in(nullptr, block, bytes.data(), 1), PINPOOL_INVALID_ARGUMENT);
  pinpool_pool_close(pool);
  EXPECT_FALSE(os::is_mapped({static_cast<std::byte*>(block), 1}));
}

TEST(WindowOpening, TheRangeMustLieWithinTheFile) {
  const ScratchFile file(10'000);
  const auto open = [&](const char* rest) { return create_window("path=" + file.path() + rest); };
  EXPECT_EQ(open("").value().size(), 10'000U);
  EXPECT_EQ(open(",offset=9999").value().size(), 1U);
  EXPECT_FAILS(open(",offset=10000"), invalid_argument, "past the end");
  EXPECT_FAILS(open(",offset=1,size=10000"), invalid_argument, "which has 10000 bytes");
  EXPECT_FAILS(open(",offset=0xfffffffffffff000,size=8K"), invalid_argument, "past the end");
  EXPECT_FAILS(open(",offset=4096,size=18446744073709551615"), invalid_argument, "from 1 B to");
  EXPECT_FAILS(open(",size=0"), invalid_argument, "from 1 B to");
  const ScratchFile empty(0);
  EXPECT_FAILS(create_window("path=" + empty.path()), invalid_argument, "which has 0 bytes");
  const ScratchFile huge(9_TiB);
  EXPECT_FAILS(create_window("path=" + huge.path()), invalid_argument, "at most 8 TiB");
}

TEST(WindowOpening, WhatCannotBeMappedIsRefusedWithTheReason) {
  EXPECT_FAILS(create_window("path=/no/such\x1b"), not_found, R"("/no/such\x1b")");
  EXPECT_FAILS(create_window("path=/"), invalid_argument, "directory");
  EXPECT_FAILS(create_window(std::string_view("path=/dev/zero\0x", 16)), invalid_argument, "NUL");
  EXPECT_FAILS(create_window("path=/dev/null,size=4K"), unsupported, "does not support mmap");
  EXPECT_FAILS(create_window("path=/dev/zero"), invalid_argument, "give size");
  EXPECT_OK(create_window("path=/dev/zero,size=4K"));
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const os::Descriptor reader(ends[0]);
  const os::Descriptor writer(ends[1]);
  EXPECT_FAILS(create_window(core::format("path=/proc/self/fd/{},size=1", ends[0])),
               invalid_argument, "neither an ordinary file nor a device's");
}

TEST(WindowOpening, AFileMustBeWritable) {
  const ScratchFile file(4_KiB);
  ASSERT_EQ(::fchmod(file.descriptor(), 0444), 0);
  EXPECT_TRUE(Child([&] {
                if (::geteuid() == 0) become_user(54'321);
                EXPECT_FAILS(create_window("path=" + file.path()), permission_denied, "and write");
              }).succeeds());
}

TEST(WindowOpening, TheCallersRangeMustBeMappedAndStaysSo) {
  const Pages pages(3);
  const auto open = [](const void* address, std::size_t size) {
    return create_window(core::format("address={},size={}", address, size));
  };
  EXPECT_EQ(open(pages.at(0), 3 * page).value().base(), pages.at(0));
  EXPECT_TRUE(os::is_mapped(pages.all()));
  ASSERT_EQ(::munmap(pages.at(1), page), 0);
  EXPECT_FAILS(open(pages.at(0) + 1, page), invalid_argument, "not all of them are mapped");
  pages.replace(1);
  EXPECT_FAILS(open(nullptr, page), invalid_argument, "not all of them are mapped");
  EXPECT_FAILS(create_window("address=0xfffffffffffffff0,size=1K"), invalid_argument, "mapped");
  EXPECT_FAILS(create_window("address=0x1000"), invalid_argument, "needs a size");
  EXPECT_FAILS(PoolOptions::parse("address=0x1g"), invalid_argument, "hexadecimal");
}

TEST(WindowOpening, OptionsThatMakeNoSenseAreRefused) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"size=1M", "exactly one of"},
      {"path=x,pci=x", "exactly one of"},
      {"path=x,bar=2", "need pci"},
      {"path=x,write_combining=on", "need pci"},
      {"address=4096,size=1,offset=1", "add it to the address"},
      {"path=x,size=1M,max_size=2M", "cannot grow"},
      {"path=x,numa=0", "cannot have numa"},
      {"path=x,huge_pages=on", "cannot have huge_pages"},
      {"path=x,mlock=on", "cannot have mlock"},
      {"path=x,device=0", "only a cuda pool"},
      {"path=x,name=x", "only a shared pool"},
      {"pci=0:0.0,bar=6", "from 0 to 5"}};
  for (const auto& [options, cause] : cases) {
    EXPECT_FAILS(create_window(options), invalid_argument, cause) << options;
  }
  for (const std::string address :
       {"", "3", "03:00", "0.0", "3:20.0", "3:0.8", "0:0:3:0.0", "../x"}) {
    EXPECT_FAILS(create_window("bar=6,pci=" + address), invalid_argument, "no PCI address");
  }
  for (const char* options : {"path=x", "pci=x", "offset=1", "bar=0", "address=4096"}) {
    EXPECT_FAILS(Pool::create(PoolOptions::parse(options).value()), invalid_argument,
                 "only a window");
  }
}

TEST(WindowOpening, NoVariableChangesItAndItsOptionsHaveNone) {
  const ScratchFile file(1_MiB);
  EXPECT_TRUE(Child([&] {
                for (const char* name :
                     {"PINPOOL_PATH", "PINPOOL_OFFSET", "PINPOOL_ADDRESS", "PINPOOL_SIZE"}) {
                  ::setenv(name, "8192", 1);
                }
                EXPECT_EQ(Pool::create({}).value().size() % 8192, 0U);
                for (const char* name :
                     {"PINPOOL_MAX_SIZE", "PINPOOL_NUMA", "PINPOOL_ALLOCATOR", "PINPOOL_MLOCK"}) {
                  ::setenv(name, "junk", 1);
                }
                EXPECT_EQ(create_window("path=" + file.path()).value().size(), 1_MiB);
              }).succeeds());
}

TEST(WindowOpening, AChildOfForkIsRefusedAndFreesNothing) {
  const ScratchFile file(4_KiB);
  std::optional<Pool> pool = create_window("path=" + file.path()).value();
  Block block = pool->allocate(4_KiB).value();
  EXPECT_FAILS(pool->export_descriptor(), unsupported, "only a shared pool");
  EXPECT_TRUE(Child([&] {
                EXPECT_FAILS(pool->allocate(1), unsupported, "a window cannot be used in a child");
                EXPECT_FAILS(pool->free(block.data()), unsupported, "child of fork");
                EXPECT_FAILS(pool->copy_in(block.data(), noise(8, 1)), unsupported,
                             "child of fork");
                block = {};
                pool.reset();
              }).succeeds());
  EXPECT_FAILS(pool->allocate(1), out_of_memory, "is in use");
  EXPECT_OK(pool->check());
}

TEST(WindowCaching, AFileIsNeverCachedSinceItCanLoseItsPages) {
  const RecordingDevice device;
  const ScratchFile file(1_MiB);
  Pool pool = create_window("path=" + file.path()).value();
  Cache cache = device.cache();
  const Block block = pool.allocate(page).value();
  EXPECT_NE(use(cache, block.bytes()).keys.lkey, use(cache, block.bytes()).keys.lkey);
  EXPECT_EQ(cache.stats().uncached, 2U);
}

TEST(WindowCaching, ACallersPagesThatAreReplacedArePinnedAnew) {
  const RecordingDevice device;
  const Pages pages(4);
  const Pool pool = window_over(pages.all());
  Cache cache = device.cache();
  const Piece before = use(cache, pages(1));
  pages.replace(1);
  EXPECT_NE(use(cache, pages(1)).keys.lkey, before.keys.lkey);
}

TEST(WindowCaching, ClosingItEndsTheEntriesOfWhatItUnmaps) {
  const RecordingDevice device;
  const ScratchFile file(1_MiB);
  std::optional<Pool> pool = create_window("path=" + file.path()).value();
  Cache cache = device.cache("monitor=manual");
  const std::span range(pool->base(), page);
  use(cache, range);
  EXPECT_OK(cache.find(range));
  pool.reset();
  EXPECT_FAILS(cache.find(range), not_found, "no valid entry");
}

TEST(WindowCaching, OneInsideAPoolLeavesThatPoolAsItIs) {
  const RecordingDevice device;
  Pool outer = make_pool(1_MiB);
  const Block whole = outer.allocate(1_MiB).value();
  Cache cache = device.cache("monitor=off");
  const Piece before = use(cache, whole.bytes());
  {
    Pool inner = window_over(whole.bytes());
    Pool overlapping = window_over(whole.bytes().last(100_KiB));
    EXPECT_EQ(use(cache, inner.allocate(100).value().bytes()).keys.lkey, before.keys.lkey);
    EXPECT_EQ(use(cache, overlapping.allocate(100).value().bytes()).keys.lkey, before.keys.lkey);
  }
  EXPECT_EQ(use(cache, whole.bytes()).keys.lkey, before.keys.lkey);
  EXPECT_OK(cache.flush());
  EXPECT_EQ(use(cache, whole.bytes()).keys.lkey, use(cache, whole.bytes()).keys.lkey);
}

TEST(WindowAttaching, ItsPiecesCoverItEvenIfTheCpuCannotReachIt) {
  const RecordingDevice device;
  const Pages pages(256_KiB / page + 1);
  ASSERT_EQ(::mprotect(pages.at(0), pages.all().size(), PROT_NONE), 0);
  Pool pool = create_window(core::format("piece_size=64K,size=256K,address={}",
                                         static_cast<void*>(pages.at(0) + 64)))
                  .value();
  Attachment attachment = pool.attach(device.registrar(), writable).value();
  EXPECT_EQ(device.bytes_pinned, pages.all().size());
  std::vector<PinnedBlock> blocks;
  while (auto pinned = attachment.allocate(64)) {
    const Piece& piece = pinned->piece;
    ASSERT_TRUE(core::Range::of({piece.base, piece.length})
                    .contains(core::Range::of(pinned->block.bytes())));
    blocks.push_back(std::move(*pinned));
  }
  EXPECT_EQ(blocks.size(), 256_KiB / 64);
}

TEST(WindowAttaching, ARegistrarThatCannotPinItSaysSoAndPinsNothing) {
  RecordingDevice device;
  device.before_pin = [](const Request&) { return EFAULT; };
  const ScratchFile file(1_MiB);
  Pool pool = create_window("path=" + file.path()).value();
  EXPECT_FAILS(pool.attach(device.registrar(), writable), invalid_argument,
               "cannot pin the window on \"" + file.path());
  EXPECT_TRUE(is_all_free(pool));
}

TEST(WindowExposing, APeerCopiesItAndHasNoPoolToMap) {
  const ScratchFile file(1_MiB);
  Pool pool = create_window("path=" + file.path()).value();
  const Block block = pool.allocate(5000).value();
  pool.copy_in(block.data(), noise(5000, 1)).value();
  const Exposure exposure = expose(block.bytes(), Rights::read).value();
  EXPECT_TRUE(Child([&] {
                Peers peers = Peers::create().value();
                const RemoteRange range = peers.describe(exposure.token()).value().range;
                EXPECT_NE(peers.way(exposure.token(), range).value(), Way::pool);
                std::vector<std::byte> bytes(5000);
                EXPECT_OK(peers.read(exposure.token(), range.address, bytes));
                EXPECT_EQ(bytes, noise(5000, 1));
              }).succeeds());
}

}  // namespace
}  // namespace test
