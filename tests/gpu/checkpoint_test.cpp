#include "backends/cuda/allocations.hpp"
#include "gpu/support.hpp"
#include "support/checkpoints.hpp"

namespace test {
namespace {

GPU_TEST(CudaCheckpoint, APoolAndATokenStandInTheWayUntilTheyEnd) {
  const UseGpu gpu;
  std::optional pool = Pool::create({.kind = PoolKind::cuda, .size = 2_MiB}).value();
  EXPECT_FAILS(checkpoint(), busy, "a cuda pool");
  EXPECT_FAILS(pinpool::allocate(1), not_found, "is of another kind");
  EXPECT_OK(deallocate(pinpool::allocate(1, {.kind = PoolKind::cuda}).value().release()));
  pool.reset();

  const auto memory = allocate_on_gpu(2_MiB);
  std::optional exposure = expose(memory, Rights::read).value();
  EXPECT_FAILS(checkpoint(), busy, "a token for device memory");
  exposure.reset();
  EXPECT_OK(checkpoint());
  EXPECT_OK(resume());
  free_on_gpu(memory);
}

GPU_TEST(CudaCheckpoint, APoolIsUnlockedAndPageLockedAgain) {
  Pool pool = make_pool(1_MiB);
  const Attachment attachment =
      pool.attach(Registrar::for_cuda().value(), Access::local_write).value();
  ASSERT_OK(checkpoint());
  EXPECT_FALSE(cuda::is_page_locked(driver(), pool.base()));
  ASSERT_OK(resume());
  EXPECT_TRUE(cuda::is_page_locked(driver(), pool.base()));
}

}  // namespace
}  // namespace test
