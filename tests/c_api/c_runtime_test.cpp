#include "support/c_api.hpp"
#include "support/registrar.hpp"

namespace test {
namespace {

class CRuntime : public CInterface {
 protected:
  CRuntime() {
    const auto pin = [](void* context, const pinpool_pin_request*, void** handle) {
      *handle = context;
      return 0;
    };
    for (pinpool_registrar*& each : registrars)
      EXPECT_C_OK(pinpool_registrar_create(
          pin, [](void*, void*) { return 0; }, static_cast<void*>(&each), nullptr, &each));
    EXPECT_C_OK(
        pinpool_pool_attach(other, registrars[0], 0, nullptr, nullptr, nullptr, &attachment));
  }
  ~CRuntime() override {
    pinpool_attachment_close(attachment);
    for (pinpool_registrar* each : registrars) pinpool_registrar_destroy(each);
  }

  std::array<pinpool_registrar*, 2> registrars{};
  pinpool_attachment* attachment = nullptr;
};

TEST_F(CRuntime, AllocatesByHintsAndFindsByAddress) {
  auto* block = static_cast<char*>(pinpool_mem_alloc(5000, 4096, "shareable=yes"));
  ASSERT_NE(block, nullptr) << pinpool_last_error();
  pinpool_mem_info info{};
  EXPECT_C_OK(pinpool_mem_look_up(block + 4999, &info));
  EXPECT_TRUE(info.block == block && info.size >= 5000 && info.page_size == page);
  EXPECT_TRUE(info.numa == PINPOOL_NUMA_ANY && info.registrars == 1);
  EXPECT_EQ(info.offset, pinpool_offset(other, block));
  EXPECT_STREQ(info.kind, "shared");
  pinpool_keys keys{};
  EXPECT_C_OK(pinpool_mem_keys(block, registrars[0], &keys));
  EXPECT_EQ(keys.piece.handle, static_cast<void*>(registrars.data()));
  pinpool_pool* found = nullptr;
  EXPECT_C_OK(pinpool_pool_find(block, &found));
  EXPECT_EQ(pinpool_pool_base(found), pinpool_pool_base(other));
  pinpool_pool_close(found);
  EXPECT_C_OK(pinpool_mem_free(block));
  EXPECT_C_FAILS(pinpool_mem_free(&info), PINPOOL_NOT_FOUND, "in no open pool");
  EXPECT_C_FAILS(pinpool_mem_look_up(block, nullptr), PINPOOL_INVALID_ARGUMENT, "info");

  EXPECT_EQ(pinpool_mem_alloc(1, 0, "numa=left"), nullptr);
  EXPECT_THAT(pinpool_last_error(), testing::HasSubstr("numa"));
  EXPECT_C_OK(pinpool_pool_set_serves_hints(other, 0));
  EXPECT_NE(pinpool_offset(pool, pinpool_mem_alloc(1, 0, nullptr)), UINT64_MAX);
}

TEST_F(CRuntime, TakesTheEventsOfACheckpoint) {
  EXPECT_C_FAILS(pinpool_checkpoint_event(9, nullptr, nullptr, 0, nullptr),
                 PINPOOL_INVALID_ARGUMENT, "9 is none");
  EXPECT_C_FAILS(pinpool_checkpoint_event(PINPOOL_EVENT_RESTART, nullptr, nullptr, 1, nullptr),
                 PINPOOL_INVALID_ARGUMENT, "replacements");
  EXPECT_C_OK(
      pinpool_checkpoint_event(PINPOOL_EVENT_CHECKPOINT, "timeout=1min", nullptr, 0, nullptr));
  const pinpool_replacement replacement{registrars[0], registrars[1]};
  pinpool_checkpoint_report report{};
  EXPECT_C_OK(pinpool_checkpoint_event(PINPOOL_EVENT_RESTART, nullptr, &replacement, 1, &report));
  EXPECT_TRUE(report.keys_changed == 1 && report.unpinned == 1 && report.repinned == 1);
  pinpool_keys keys{};
  EXPECT_C_OK(pinpool_attachment_keys(attachment, pinpool_pool_base(other), 0, &keys));
  EXPECT_EQ(keys.piece.handle, static_cast<void*>(&registrars[1]));
}

}  // namespace
}  // namespace test
