#include <thread>

#include "backends/cuda/allocations.hpp"
#include "gpu/support.hpp"
#include "os/memory.hpp"

namespace test {
namespace {

constexpr Timeout patience = 60s;

/// Lets an owner and an importer act in turns. The owner begins.
class Turns {
 public:
  enum class Role { owner, importer };
  struct Board {
    std::atomic<Role> at_work = Role::owner;
    std::atomic<bool> is_over = false;
    std::array<Token, 4> tokens;
  };

  Turns(Board& board, Role role) : board_(board), role_(role) { await(); }
  Turns(const Turns&) = delete;
  Turns& operator=(const Turns&) = delete;
  ~Turns() { board_.is_over = true; }

  /// Returns when the other has passed too, or is done.
  void pass() {
    board_.at_work = role_ == Role::owner ? Role::importer : Role::owner;
    await();
  }
  [[nodiscard]] Token token(std::size_t index = 0) const { return board_.tokens.at(index); }
  void offer(std::span<const std::byte> range, std::size_t index = 0,
             Rights rights = Rights::read_write) {
    board_.tokens.at(index) = expose(range, rights).value().release();
  }

 private:
  void await() const {
    if (!eventually([&] { return board_.at_work == role_ || board_.is_over; })) {
      throw std::runtime_error("the other process never passed");
    }
  }

  Board& board_;
  Role role_;
};

/// The owner has the first GPU's primary context current, and the importer none.
class Pair {
 public:
  explicit Pair(const std::function<void(Turns&)>& owner)
      : owner_([&] {
          Turns turns(*board_, Turns::Role::owner);
          const UseGpu gpu;
          owner(turns);
        }) {}

  /// The importer must leave nothing behind in the driver.
  void run(const std::function<void(Turns&, Peers&)>& importer, const PeersOptions& options = {}) {
    {
      Turns turns(*board_, Turns::Role::importer);
      Peers peers = Peers::create(options).value();
      importer(turns, peers);
    }
    EXPECT_COUNT(ipc_closes, stand_in_control().ipc_opens);
    EXPECT_COUNT(mapped_chunks, 0);
    EXPECT_COUNT(chunk_references, 0);
    EXPECT_COUNT(reservations, 0);
    EXPECT_COUNT(primary_retains, 0);
    EXPECT_TRUE(is_owner_killed_ || owner_.succeeds());
  }

  void kill_owner() {
    owner_.kill();
    is_owner_killed_ = true;
  }

 private:
  Shared<Turns::Board> board_;
  GpuChild owner_;
  bool is_owner_killed_ = false;
};

std::span<std::byte> filled(std::span<std::byte> memory, int value) {
  fill_gpu(memory, value);
  return memory;
}

int value_behind(Peers& peers, const Token& token) {
  return value_on_gpu(peers.map(token).value().bytes());
}

RemoteRange range_of(Peers& peers, const Token& token) {
  return peers.describe(token).value().range;
}

/// Hit, valid, invalid and miss.
std::array<std::uint64_t, 4> lookups(const Peers& peers) {
  const PeersStats stats = peers.stats();
  return {stats.hit, stats.valid, stats.invalid, stats.miss};
}
using Lookups = std::array<std::uint64_t, 4>;

void offer_allocations(Turns& turns, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    turns.offer(filled(allocate_on_gpu(4_MiB), static_cast<int>(index) + 1), index);
  }
  turns.pass();
}

GPU_TEST(CudaIpc, FourViewsOfOneAllocationNeedOneOpen) {
  Pair([](Turns& turns) {
    const auto memory = allocate_on_gpu(4_MiB);
    for (std::size_t view = 0; view < 4; ++view) {
      turns.offer(filled(memory.subspan(view * 1_MiB, 1_MiB), static_cast<int>(view) + 1), view);
    }
    turns.pass();
    EXPECT_COUNT(ipc_exports, 1);
  }).run([](Turns& turns, Peers& peers) {
    for (const std::size_t view : {2U, 0U, 3U, 1U}) {
      EXPECT_EQ(value_behind(peers, turns.token(view)), view + 1);
    }
    EXPECT_EQ(lookups(peers), (Lookups{3, 3, 0, 1}));
    EXPECT_EQ(peers.stats().bytes_mapped, 4_MiB);
    EXPECT_COUNT(ipc_opens, 1);

    const RemoteRange range = range_of(peers, turns.token(1));
    EXPECT_EQ(peers.describe(turns.token(1)).value().memory, Memory::cuda);
    EXPECT_EQ(peers.way(turns.token(1), range).value(), Way::cuda_ipc);
    EXPECT_EQ(peers.find(turns.token(1), {range.address + 5, 1}).value().data(),
              peers.map(turns.token(1)).value().data() + 5);
    EXPECT_FALSE(peers.map(turns.token(1), {range.address, range.size + 1}));
  });
}

GPU_TEST(CudaIpc, SmallAllocationsInOneBlockAreToldApart) {
  Pair([](Turns& turns) {
    const auto first = filled(allocate_on_gpu(1000), 1);
    turns.offer(first, 0);
    turns.offer(filled(allocate_on_gpu(1000), 2), 1);
    turns.pass();
    EXPECT_OK(withdraw(first, patience));
    free_on_gpu(first);
    turns.offer(filled(allocate_on_gpu(1000), 3), 0);
    turns.pass();
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_EQ(value_behind(peers, turns.token(0)), 1);
    const Mapping neighbour = peers.map(turns.token(1)).value();
    turns.pass();
    EXPECT_EQ(value_behind(peers, turns.token(0)), 3);
    EXPECT_EQ(value_on_gpu(neighbour.bytes()), 2);
  });
}

GPU_TEST(CudaIpc, AReusedAddressIsCountedInvalidAndOpenedAnew) {
  Pair([](Turns& turns) {
    const auto old = filled(allocate_on_gpu(4_MiB), 1);
    turns.offer(old, 0);
    turns.pass();
    free_on_gpu(old);
    expect_misuses(1);
    const auto fresh = filled(allocate_on_gpu(4_MiB), 2);
    ASSERT_EQ(fresh.data(), old.data());
    turns.offer(fresh, 1);
    turns.pass();
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_EQ(value_behind(peers, turns.token(0)), 1);
    turns.pass();
    EXPECT_FAILS(peers.map(turns.token(0)), not_found, "revoked");
    EXPECT_EQ(value_behind(peers, turns.token(1)), 2);
    EXPECT_EQ(lookups(peers), (Lookups{1, 0, 1, 1}));
    EXPECT_EQ(peers.stats().evicted, 0);
    EXPECT_EQ(peers.stats().entries, 1);
  });
}

GPU_TEST(CudaIpc, ALargerAllocationClosesAllTheOldMappingsUnderIt) {
  Pair([](Turns& turns) {
    const std::array old{allocate_on_gpu(4_MiB), allocate_on_gpu(4_MiB), allocate_on_gpu(4_MiB)};
    for (std::size_t index = 0; index < 3; ++index) turns.offer(filled(old.at(index), 1), index);
    turns.pass();
    free_on_gpu(old[0]);
    free_on_gpu(old[1]);
    expect_misuses(2);
    const auto fresh = filled(allocate_on_gpu(8_MiB), 2);
    ASSERT_TRUE(core::Range::of(fresh).contains(core::Range::of(old[0])));
    ASSERT_TRUE(core::Range::of(fresh).contains(core::Range::of(old[1])));
    // A view that overlaps only one of the two, although its allocation overlaps both.
    turns.offer(fresh.first(1_MiB), 0);
    turns.pass();
  }).run([](Turns& turns, Peers& peers) {
    // The one that stays is the oldest, and so the first that a blind retry would evict.
    for (const std::size_t index : {2U, 0U, 1U}) EXPECT_OK(peers.map(turns.token(index)));
    turns.pass();
    EXPECT_EQ(value_behind(peers, turns.token(0)), 2);
    EXPECT_EQ(peers.stats().invalid, 1);
    EXPECT_EQ(peers.stats().entries, 2);
    EXPECT_OK(peers.find(turns.token(2), range_of(peers, turns.token(2))));
  });
}

GPU_TEST(StandInIpc, AHeldMappingOfFreedMemoryStaysAndBlocksItsSuccessor) {
  Pair([](Turns& turns) {
    const auto old = allocate_on_gpu(4_MiB);
    turns.offer(old);
    turns.pass();
    free_on_gpu(old);
    expect_misuses(1);
    turns.offer(filled(allocate_on_gpu(4_MiB), 2));
    turns.pass();
  }).run([](Turns& turns, Peers& peers) {
    Mapping held = peers.map(turns.token()).value();
    turns.pass();
    EXPECT_FAILS(peers.map(turns.token()), busy, "release that first");
    EXPECT_COUNT(ipc_closes, 0);
    held.release();
    EXPECT_EQ(value_behind(peers, turns.token()), 2);
  });
}

GPU_TEST(CudaIpc, TheByteLimitEvictsTheOldestIdleEntryAndNeverAHeldOne) {
  Pair([](Turns& turns) { offer_allocations(turns, 4); })
      .run(
          [](Turns& turns, Peers& peers) {
            const auto is_cached = [&](std::size_t index) {
              return peers.find(turns.token(index), range_of(peers, turns.token(index)))
                  .has_value();
            };
            const Mapping held = peers.map(turns.token(0)).value();
            for (const std::size_t index : {1U, 2U, 1U, 3U})
              EXPECT_OK(peers.map(turns.token(index)));
            EXPECT_FALSE(is_cached(2));
            EXPECT_TRUE(is_cached(1));
            EXPECT_EQ(peers.stats().evicted, 1);
            EXPECT_COUNT(ipc_closes, 1);

            const std::array others{peers.map(turns.token(1)).value(),
                                    peers.map(turns.token(3)).value()};
            EXPECT_FAILS(peers.map(turns.token(2)), limit_reached, "max_bytes");
            EXPECT_EQ(peers.stats().bytes_mapped, 12_MiB);
            EXPECT_EQ(value_on_gpu(held.bytes()), 1);
          },
          {.max_bytes = 12_MiB});
}

GPU_TEST(StandInIpc, ADriverThatIsOutOfMemoryGetsIdleEntriesBack) {
  Pair([](Turns& turns) { offer_allocations(turns, 3); }).run([](Turns& turns, Peers& peers) {
    stand_in_control().max_imports = 2;
    const Mapping held = peers.map(turns.token(0)).value();
    EXPECT_OK(peers.map(turns.token(1)));
    const Mapping also_held = peers.map(turns.token(2)).value();
    EXPECT_EQ(peers.stats().evicted, 1);
    EXPECT_FAILS(peers.map(turns.token(1)), out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY");
    EXPECT_EQ(value_on_gpu(held.bytes()), 1);
  });
}

GPU_TEST(CudaIpc, BypassAndASecondCacheCloseOnlyTheirOwnOpens) {
  Pair([](Turns& turns) { offer_allocations(turns, 1); }).run([](Turns& turns, Peers& peers) {
    const Mapping held = peers.map(turns.token()).value();
    EXPECT_OK(peers.map(turns.token(), Rights::read, Flags::bypass));
    Peers eager = Peers::create({.leave_pinned = false}).value();
    EXPECT_EQ(value_behind(eager, turns.token()), 1);
    EXPECT_COUNT(ipc_opens, 3);
    EXPECT_COUNT(ipc_closes, 2);
    EXPECT_EQ(value_on_gpu(held.bytes()), 1);
  });
}

GPU_TEST(CudaIpc, AnImportCannotBeExposedAgain) {
  Pair([](Turns& turns) { offer_allocations(turns, 1); }).run([](Turns& turns, Peers& peers) {
    EXPECT_FAILS(expose(peers.map(turns.token()).value().bytes(), Rights::read), invalid_argument,
                 "not a mapping of a peer's");
  });
}

GPU_TEST(CudaVmm, ARangeAcrossChunksMapsInOnePieceAndEachIsExportedOnce) {
  Pair([](Turns& turns) {
    const Chunks chunks(5);
    const std::size_t size = chunks.chunk(0).size();
    for (std::size_t index = 0; index < 5; ++index) {
      fill_gpu(chunks.chunk(index), static_cast<int>(index) + 1);
    }
    turns.offer(chunks.bytes().subspan(size + size / 2, 2 * size), 0);
    turns.offer(chunks.chunk(2).subspan(100, 100), 1);
    turns.pass();
    EXPECT_COUNT(chunk_exports, 3);
    EXPECT_COUNT(chunk_references, 0);
  }).run([](Turns& turns, Peers& peers) {
    const std::size_t size = chunk_granularity();
    const Mapping mapping = peers.map(turns.token(0)).value();
    EXPECT_EQ(value_on_gpu(mapping.bytes().first(size / 2)), 2);
    EXPECT_EQ(value_on_gpu(mapping.bytes().subspan(size / 2, size)), 3);
    EXPECT_EQ(value_on_gpu(mapping.bytes().last(size / 2)), 4);
    EXPECT_EQ(value_behind(peers, turns.token(1)), 3);
    EXPECT_EQ(lookups(peers), (Lookups{1, 1, 0, 1}));
    EXPECT_EQ(peers.way(turns.token(1), range_of(peers, turns.token(1))).value(), Way::cuda_vmm);
    EXPECT_COUNT(chunk_imports, 3);
  });
}

GPU_TEST(CudaVmm, AnImportKeepsNoDescriptorAndTheOwnerOneForEachChunk) {
  constexpr std::size_t count = 40;
  Pair([](Turns& turns) {
    const Chunks first(1);
    const Chunks chunks(count);
    turns.offer(first.bytes(), 0);
    turns.pass();
    const std::size_t before = count_descriptors();
    turns.offer(filled(chunks.bytes(), 9), 1);
    EXPECT_EQ(count_descriptors(), before + count);
    turns.pass();
    EXPECT_OK(withdraw(chunks.bytes(), patience));
    EXPECT_EQ(count_descriptors(), before);
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_OK(peers.map(turns.token(0)));
    const std::size_t before = count_descriptors();
    turns.pass();
    EXPECT_EQ(value_behind(peers, turns.token(1)), 9);
    if (wants_stand_in) EXPECT_EQ(count_descriptors(), before);
    turns.pass();
  });
}

GPU_TEST(CudaVmm, AReplacedChunkIsCountedInvalidAndAHeldMappingKeepsTheOldOne) {
  Pair([](Turns& turns) {
    Chunks chunks(3);
    turns.offer(filled(chunks.bytes(), 1), 0);
    turns.pass();
    chunks.unmap(1);
    chunks.map(1);
    turns.offer(filled(chunks.chunk(1), 2), 1);
    turns.pass();
  }).run([](Turns& turns, Peers& peers) {
    const Mapping old = peers.map(turns.token(0)).value();
    turns.pass();
    EXPECT_EQ(value_behind(peers, turns.token(1)), 2);
    EXPECT_EQ(lookups(peers), (Lookups{1, 0, 1, 1}));
    EXPECT_FAILS(peers.map(turns.token(0)), not_found, "revoked");
    EXPECT_EQ(value_on_gpu(old.bytes()), 1);
  });
}

GPU_TEST(CudaVmm, AReadOnlyTokenMapsReadOnlyAndLendsNoRightsToOthers) {
  Pair([](Turns& turns) {
    const Chunks chunks(1);
    turns.offer(filled(chunks.bytes(), 1), 0, Rights::read);
    turns.offer(chunks.bytes(), 1, Rights::read_write);
    turns.pass();
    EXPECT_EQ(value_on_gpu(chunks.bytes()), 2);
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_FAILS(peers.map(turns.token(0), Rights::read_write), permission_denied, "");
    const Mapping read_only = peers.map(turns.token(0)).value();
    EXPECT_EQ(value_on_gpu(read_only.bytes()), 1);
    // On a GPU the fault may ruin the context.
    if (wants_stand_in) EXPECT_THROW(fill_gpu(read_only.bytes(), 3), Exception);
    fill_gpu(peers.map(turns.token(1), Rights::read_write).value().bytes(), 2);
    EXPECT_EQ(value_on_gpu(read_only.bytes()), 2);
    if (wants_stand_in) {
      EXPECT_THROW(fill_gpu(peers.map(turns.token(0)).value().bytes(), 3), Exception);
    }
  });
}

GPU_TEST(StandInVmm, AnOpenThatFailsHalfWayLeavesNothing) {
  Pair([](Turns& turns) {
    const Chunks chunks(3);
    turns.offer(chunks.bytes());
    turns.pass();
    EXPECT_OK(withdraw(chunks.bytes(), patience));
  }).run([](Turns& turns, Peers& peers) {
    stand_in_control().max_imports = 2;
    EXPECT_FAILS(peers.map(turns.token()), out_of_memory, "chunk");
    EXPECT_COUNT(mapped_chunks, 0);
    EXPECT_EQ(peers.stats().entries, 0);
    turns.pass();
  });
}

/// Token 0 is of cuMemAlloc's memory, all ones, and token 1 of two chunks, all twos.
struct BothKinds {
  explicit BothKinds(Turns& turns) {
    turns.offer(memory[0], 0);
    turns.offer(memory[1], 1);
  }

  Chunks chunks{2};
  std::array<std::span<std::byte>, 2> memory{filled(allocate_on_gpu(4_MiB), 1),
                                             filled(chunks.bytes(), 2)};
};

void offer_both_kinds(Turns& turns) {
  const BothKinds offered(turns);
  turns.pass();
}

void use_both_kinds(Turns& turns, Peers& peers) {
  for (const std::size_t kind : {0U, 1U}) {
    std::byte first{};
    const Token token = turns.token(kind);
    EXPECT_OK(peers.map(token));
    EXPECT_OK(peers.read(token, range_of(peers, token).address, std::span(&first, 1)));
    EXPECT_EQ(static_cast<std::size_t>(first), kind + 1);
  }
}

GPU_TEST(CudaContexts, AThreadWithoutOneStaysWithoutOne) {
  Pair([](Turns& turns) {
    const Chunks chunks(1);
    const std::array memory{filled(allocate_on_gpu(4_MiB), 1), filled(chunks.bytes(), 2)};
    std::thread([&] {
      turns.offer(memory[0], 0);
      turns.offer(memory[1], 1);
      EXPECT_EQ(current_context(), nullptr);
    }).join();
    turns.pass();
    EXPECT_COUNT(primary_retains, 1);
  }).run([](Turns& turns, Peers& peers) {
    use_both_kinds(turns, peers);
    EXPECT_OK(peers.flush());
    EXPECT_EQ(current_context(), nullptr);
    auto mode = cuda::CaptureMode::global;
    must(driver().exchange_capture_mode(&mode));
    EXPECT_EQ(mode, cuda::CaptureMode::global);
  });
}

GPU_TEST(CudaContexts, TheOneOfTheFirstImportServesAllAndTheCallersStackStays) {
  Pair(offer_both_kinds).run([](Turns& turns, Peers& /*unused*/) {
    const UseGpu below;
    cuda::ContextHandle own = nullptr;
    must(test_calls().context_create(&own, 0, 0));
    {
      Peers peers = Peers::create().value();
      const Mapping first = peers.map(turns.token(0)).value();
      EXPECT_EQ(cuda::allocations_under(core::Range::of(first.bytes())).value().at(0).context, own);
      EXPECT_EQ(current_context(), own);
      const UseGpu above;
      use_both_kinds(turns, peers);
      EXPECT_OK(peers.flush());
      EXPECT_EQ(current_context(), above.handle());
    }
    EXPECT_EQ(current_context(), own);
    must(test_calls().context_destroy(own));
    EXPECT_EQ(current_context(), below.handle());
  });
}

GPU_TEST(StandInContexts, TheOptionPicksTheGpuAndASecondContextOnItIsRefused) {
  Pair(offer_both_kinds)
      .run(
          [](Turns& turns, Peers& peers) {
            const UseGpu first(0);
            use_both_kinds(turns, peers);
            EXPECT_EQ(current_context(), first.handle());
            const Mapping chunks = peers.map(turns.token(1)).value();
            EXPECT_THROW(value_on_gpu(chunks.bytes()), Exception);

            cuda::ContextHandle second = nullptr;
            must(test_calls().context_create(&second, 0, 1));
            EXPECT_EQ(value_on_gpu(chunks.bytes()), 2);
            EXPECT_FAILS(Peers::create().value().map(turns.token(0)), system_error,
                         "only one context");
            must(test_calls().context_destroy(second));
            EXPECT_FAILS(Peers::create({.device = 2}).value().map(turns.token(0)), invalid_argument,
                         "there is no GPU 2");
          },
          {.device = 1});
}

GPU_TEST(CudaContexts, AnOwnTokenGivesTheLocalPointerInAnyContext) {
  const UseGpu first(0);
  const Chunks chunks(2);
  const UseGpu last(static_cast<std::size_t>(gpu_count()) - 1);
  for (const auto memory : {allocate_on_gpu(4_MiB), chunks.bytes()}) {
    const UseGpu current(0);
    const auto part = filled(memory.subspan(100, 1_MiB), 5);
    const Exposure exposure = expose(part, Rights::read_write).value();
    Peers peers = Peers::create().value();
    const RemoteRange range = range_of(peers, exposure.token());
    EXPECT_EQ(peers.map(exposure.token()).value().data(), part.data());
    EXPECT_EQ(peers.way(exposure.token(), range).value(), Way::local);
    std::array<std::byte, 2> bytes{};
    EXPECT_OK(peers.read(exposure.token(), range.address, bytes));
    EXPECT_EQ(bytes[1], std::byte{5});
  }
  EXPECT_COUNT(ipc_opens, 0);
  EXPECT_COUNT(chunk_imports, 0);
}

GPU_TEST(CudaExposure, RefusesWhatNoPeerCouldOpen) {
  const UseGpu gpu;
  const auto expose_at = [](cuda::DevicePointer address) {
    return expose({cuda::byte_pointer(address), 4_KiB}, Rights::read);
  };
  cuda::DevicePointer address = 0;
  must(test_calls().alloc_managed(&address, 4_KiB, 1));
  EXPECT_FAILS(expose_at(address), unsupported, "managed memory");
  must(test_calls().alloc_async(&address, 4_KiB, nullptr));
  must(driver().context_synchronize());
  EXPECT_FAILS(expose_at(address), unsupported, "stream-ordered");
  EXPECT_FAILS(expose(Chunks(1, cuda::HandleType::none).bytes(), Rights::read), unsupported,
               "requestedHandleTypes");

  const auto memory = allocate_on_gpu(4_MiB);
  allocate_on_gpu(4_MiB);
  EXPECT_FAILS(expose({memory.data(), 4_MiB + 1}, Rights::read), invalid_argument, "run past");
  Chunks chunks(3);
  chunks.unmap(1);
  EXPECT_FAILS(expose(chunks.bytes(), Rights::read), invalid_argument, "run past");
  EXPECT_FAILS(expose(chunks.chunk(1), Rights::read), invalid_argument, "GPU");
}

GPU_TEST(CudaExposure, PageLockedMemoryIsHostMemoryAndItsPeerNeedsNoCuda) {
  Pair([](Turns& turns) {
    Pool pool = make_pool(1_MiB);
    const Block block = pool.allocate(64_KiB, os::page_size()).value();
    stamp(block.bytes(), 1);
    must(driver().host_register(block.bytes().data(), 64_KiB, 0));
    turns.offer(block.bytes());
    turns.pass();
    must(driver().host_unregister(block.bytes().data()));
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_EQ(peers.describe(turns.token()).value().memory, Memory::host);
    EXPECT_TRUE(has_stamp(peers.map(turns.token()).value().bytes(), 1));
    EXPECT_EQ(cuda::Driver::if_initialized(), nullptr);
  });
}

GPU_TEST(CudaExposure, AnImporterWithoutAGpuIsToldSo) {
  Pair(offer_both_kinds).run([](Turns& turns, Peers& peers) {
    ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
    std::byte first{};
    const Token token = turns.token();
    EXPECT_FAILS(peers.map(token), unsupported, "CUDA_VISIBLE_DEVICES");
    EXPECT_FAILS(peers.read(token, range_of(peers, token).address, std::span(&first, 1)),
                 unsupported, "CUDA_VISIBLE_DEVICES");
  });
}

GPU_TEST(CudaCopies, GoBothWaysBetweenHostAndGpuMemory) {
  Pair([](Turns& turns) {
    const BothKinds offered(turns);
    turns.offer(offered.memory[0], 2, Rights::read);
    turns.offer(offered.memory[1], 3, Rights::write);
    for (const auto memory : offered.memory) {
      turns.pass();
      EXPECT_TRUE(has_stamp(read_gpu(memory.subspan(1_MiB, 2_MiB)), 7));
      EXPECT_NE(value_on_gpu(memory.first(1_MiB)), -1);
      turns.pass();
      EXPECT_EQ(value_on_gpu(memory.subspan(1_MiB, 2_MiB)), 8);
    }
    turns.pass();
    EXPECT_EQ(value_on_gpu(offered.memory[1].first(10)), 9);
  }).run([](Turns& turns, Peers& peers) {
    const UseGpu gpu;
    const auto local = allocate_on_gpu(2_MiB);
    std::vector<std::byte> host(2_MiB);
    for (const std::size_t kind : {0U, 1U}) {
      const Token token = turns.token(kind);
      const std::uint64_t middle = range_of(peers, token).address + 1_MiB;
      stamp(host, 7);
      EXPECT_OK(peers.write(token, middle, host));
      turns.pass();
      EXPECT_OK(peers.read(token, middle, local));
      EXPECT_TRUE(has_stamp(read_gpu(local), 7));
      EXPECT_OK(peers.write(token, middle, filled(local, 8)));
      turns.pass();

      std::array<std::byte, 4> gathered{};
      const std::array<RemoteRange, 2> from{{{middle - 1, 2}, {middle + 2_MiB - 1, 2}}};
      const std::array into{std::span(gathered).subspan(0, 1), std::span(gathered).subspan(1, 3)};
      EXPECT_OK(peers.read(token, from, into));
      const auto old = static_cast<std::byte>(kind + 1);
      EXPECT_EQ(gathered, (std::array{old, std::byte{8}, std::byte{8}, old}));
      EXPECT_FALSE(peers.read(token, middle, host, Copy::bounce));
    }
    const std::vector nines(10, std::byte{9});
    EXPECT_FAILS(peers.write(turns.token(2), range_of(peers, turns.token(2)).address, nines),
                 permission_denied, "");
    EXPECT_OK(peers.write(turns.token(3), range_of(peers, turns.token(3)).address, nines));
    EXPECT_EQ(peers.stats().cma_copies + peers.stats().bounce_copies, 0);
    free_on_gpu(local);
    EXPECT_OK(peers.flush());
    turns.pass();
  });
}

GPU_TEST(CudaWithdrawal, ClosesIdleMappingsWhileTheImporterMakesNoCall) {
  Pair([](Turns& turns) {
    const BothKinds offered(turns);
    turns.pass();
    for (const auto memory : offered.memory) EXPECT_OK(withdraw(memory, patience));
    free_on_gpu(offered.memory[0]);
  }).run([](Turns& turns, Peers& peers) {
    EXPECT_OK(peers.map(turns.token(0), Rights::read, Flags::persist));
    EXPECT_OK(peers.map(turns.token(1)));
    turns.pass();
    EXPECT_COUNT(ipc_closes, 1);
    EXPECT_COUNT(mapped_chunks, 0);
    EXPECT_TRUE(eventually([&] { return peers.stats().entries == 0; }));
  });
}

GPU_TEST(CudaWithdrawal, WaitsForAHeldMapping) {
  for (const Flags flags : {Flags::none, Flags::bypass}) {
    EXPECT_TRUE(GpuChild([&] {
                  Pair([](Turns& turns) {
                    const BothKinds offered(turns);
                    turns.pass();
                    for (const auto memory : offered.memory) {
                      EXPECT_FAILS(withdraw(memory, 20ms), timed_out, "still have 1 mapping");
                    }
                    turns.pass();
                    for (const auto memory : offered.memory) EXPECT_OK(withdraw(memory, patience));
                    free_on_gpu(offered.memory[0]);
                  }).run([&](Turns& turns, Peers& peers) {
                    std::array held{peers.map(turns.token(0), Rights::read, flags).value(),
                                    peers.map(turns.token(1), Rights::read, flags).value()};
                    turns.pass();
                    for (const std::size_t kind : {0U, 1U}) {
                      EXPECT_FAILS(peers.map(turns.token(kind)), not_found, "revoked");
                      EXPECT_EQ(value_on_gpu(held.at(kind).bytes()), kind + 1);
                      held.at(kind).release();
                    }
                    turns.pass();
                  });
                }).succeeds());
  }
}

GPU_TEST(CudaWithdrawal, WaitsForAStoppedImporterAndNotForADeadOne) {
  const Shared<Turns::Board> board;
  GpuChild importer([&] {
    Turns turns(*board, Turns::Role::importer);
    Peers peers = Peers::create().value();
    const Mapping held = peers.map(turns.token(0)).value();
    EXPECT_OK(peers.map(turns.token(1)));
    turns.pass();
  });
  Turns turns(*board, Turns::Role::owner);
  const UseGpu gpu;
  const BothKinds offered(turns);
  turns.pass();
  importer.stop();
  for (const auto memory : offered.memory) EXPECT_FAILS(withdraw(memory, 20ms), timed_out, "");
  importer.kill();
  for (const auto memory : offered.memory) EXPECT_OK(withdraw(memory, patience));
  free_on_gpu(offered.memory[0]);
}

GPU_TEST(CudaPeers, TheOwnersDeathClosesIdleMappingsAndLeavesHeldOnes) {
  Pair pair([](Turns& turns) {
    const Chunks chunks(1);
    turns.offer(filled(chunks.bytes(), 9), 2);
    offer_both_kinds(turns);
  });
  pair.run([&](Turns& turns, Peers& peers) {
    use_both_kinds(turns, peers);
    Mapping held = peers.map(turns.token(2)).value();
    pair.kill_owner();
    EXPECT_TRUE(eventually([&] { return peers.stats().entries == 1; }));
    EXPECT_FAILS(peers.map(turns.token(0)), peer_gone, "");
    EXPECT_EQ(value_on_gpu(held.bytes()), 9);
    held.release();
    EXPECT_TRUE(eventually([&] { return peers.stats().entries == 0; }));
  });
}

GPU_TEST(CudaPeers, DroppingThePeerClosesItsMappings) {
  Pair(offer_both_kinds).run([](Turns& turns, Peers& peers) {
    use_both_kinds(turns, peers);
    EXPECT_OK(peers.drop(turns.token(0), range_of(peers, turns.token(0))));
    EXPECT_COUNT(ipc_closes, 1);
    EXPECT_COUNT(mapped_chunks, 2);
    EXPECT_OK(peers.drop(turns.token(0)));
    EXPECT_COUNT(mapped_chunks, 0);
    EXPECT_EQ(peers.stats().bytes_mapped, 0);
    use_both_kinds(turns, peers);
  });
}

GPU_TEST(CudaPeers, AMappingOutlivesItsCache) {
  Pair(offer_both_kinds).run([](Turns& turns, Peers& peers) {
    const std::array held{peers.map(turns.token(0)).value(), peers.map(turns.token(1)).value()};
    peers = Peers::create().value();
    EXPECT_EQ(value_on_gpu(held[0].bytes()), 1);
    EXPECT_EQ(value_on_gpu(held[1].bytes()), 2);
  });
}

GPU_TEST(CudaPeers, AChildOfForkClosesNothingAndIsToldToExec) {
  Pair(offer_both_kinds).run([](Turns& turns, Peers& peers) {
    std::array held{peers.map(turns.token(0)).value(), peers.map(turns.token(1)).value()};
    EXPECT_TRUE(GpuChild([&] {
                  held = {};
                  EXPECT_FAILS(peers.map(turns.token(0)), unsupported, "start it with exec");
                  peers = Peers::create().value();
                }).succeeds());
    EXPECT_EQ(value_on_gpu(held[0].bytes()), 1);
  });
}

GPU_TEST(CudaPeers, ThreadsShareACacheThatKeepsEvicting) {
  Pair([](Turns& turns) { offer_allocations(turns, 4); })
      .run(
          [](Turns& turns, Peers& peers) {
            const auto work = [&](std::size_t start) {
              for (std::size_t step = start; step < start + 100; ++step) {
                const Mapping mapping = peers.map(turns.token(step % 4)).value();
                EXPECT_EQ(value_on_gpu(mapping.bytes().last(64)), step % 4 + 1);
              }
            };
            {
              const std::array threads{std::jthread(work, 0), std::jthread(work, 1)};
            }
            EXPECT_GT(peers.stats().evicted, 0);
          },
          {.max_entries = 3});
}

}  // namespace
}  // namespace test
