#include <thread>

#include "backends/cuda/allocations.hpp"
#include "gpu/peer_pair.hpp"

namespace test {
namespace {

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

}  // namespace
}  // namespace test
