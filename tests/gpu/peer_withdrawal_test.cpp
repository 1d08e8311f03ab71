#include "gpu/peer_pair.hpp"

namespace test {
namespace {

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

}  // namespace
}  // namespace test
