#include "support/c_api.hpp"
#include "support/registrar.hpp"

namespace test {
namespace {

class CRegistration : public CInterface {
 protected:
  CRegistration() {
    const auto pin = [](void* self, const pinpool_pin_request* request, void** handle) {
      static_cast<CRegistration*>(self)->requests.push_back(*request);
      *handle = request->base;
      return 0;
    };
    const auto unpin = [](void* self, void* handle) {
      auto& test = *static_cast<CRegistration*>(self);
      if (test.unpin_errno == 0) test.unpinned.push_back(handle);
      return test.unpin_errno;
    };
    EXPECT_C_OK(pinpool_registrar_create(pin, unpin, this, "max_piece=4MiB", &registrar));
    EXPECT_C_OK(pinpool_cache_create_with_notice(registrar, "max_entries=8", note, this, &cache));
  }
  ~CRegistration() override {
    EXPECT_C_OK(pinpool_cache_destroy(cache));
    pinpool_registrar_destroy(registrar);
    EXPECT_EQ(unpinned.size(), requests.size());
  }

  static void note(void* self, int event, const pinpool_keys* keys) {
    static_cast<CRegistration*>(self)->notices.emplace_back(event, keys->piece.base);
  }
  pinpool_registration* acquire(std::span<std::byte> range, unsigned access = 0) {
    pinpool_registration* registration = nullptr;
    EXPECT_C_OK(pinpool_cache_acquire(cache, range.data(), range.size(), access, &registration));
    return registration;
  }
  std::uint64_t count_of(const char* which) {
    std::uint64_t value = 0;
    EXPECT_C_OK(pinpool_cache_counter(cache, which, &value));
    return value;
  }

  Pages pages{6_MiB / page};
  std::vector<pinpool_pin_request> requests;
  std::vector<void*> unpinned;
  std::vector<std::pair<int, void*>> notices;
  int unpin_errno = 0;
  pinpool_registrar* registrar = nullptr;
  pinpool_cache* cache = nullptr;
};

TEST_F(CRegistration, AcquiresFindsAndReleases) {
  constexpr unsigned access = PINPOOL_ACCESS_REMOTE_READ | PINPOOL_RELAXED_ORDERING;
  pinpool_registration* whole = acquire(pages.all(), access | PINPOOL_PERSIST);
  ASSERT_EQ(requests.size(), 2U);
  EXPECT_EQ(requests[1].struct_size, sizeof(pinpool_pin_request));
  EXPECT_EQ(requests[1].access, access);
  pinpool_piece piece{};
  EXPECT_C_OK(pinpool_registration_piece(whole, pages.at(0) + 5_MiB, &piece));
  EXPECT_TRUE(piece.base == pages.at(0) + 4_MiB && piece.length == 2_MiB &&
              piece.handle == piece.base);
  EXPECT_C_FAILS(pinpool_registration_piece(whole, pages.at(0) + 6_MiB, &piece),
                 PINPOOL_INVALID_ARGUMENT, "outside");
  pinpool_keys keys{};
  std::size_t count = 1;
  EXPECT_C_OK(pinpool_registration_pieces(whole, &keys, &count));
  EXPECT_TRUE(count == 2 && keys.piece.base == pages.at(0) && keys.access == access);

  pinpool_registration* found = nullptr;
  EXPECT_C_FAILS(pinpool_cache_find(cache, pages.at(1), 1, 0, &found), PINPOOL_NOT_FOUND,
                 "no valid");
  EXPECT_C_OK(pinpool_cache_find(cache, pages.at(1), 1, access, &found));
  pinpool_registration* retained = pinpool_registration_retain(found);
  pinpool_cache_deregister(cache, found);
  pinpool_cache_release(cache, whole);
  pinpool_cache_release(cache, nullptr);
  EXPECT_TRUE(unpinned.empty());
  const auto exported_release = &pinpool_cache_release;
  exported_release(cache, retained);
  EXPECT_EQ(unpinned.size(), 2U);
  EXPECT_EQ(notices.front(), (std::pair<int, void*>(PINPOOL_PIECE_PINNED, pages.at(0))));
  EXPECT_EQ(notices.back().first, PINPOOL_PIECE_UNPINNING);
  EXPECT_EQ(count_of("found") + count_of("notfound") + count_of("miss"), 3U);
  EXPECT_EQ(pinpool_registrar_max_piece(registrar), 4_MiB);
  EXPECT_EQ(pinpool_registrar_is_on_demand(registrar), 0);
}

TEST_F(CRegistration, ListsAreCutToTheArray) {
  const std::array<pinpool_request, 2> batch{{{pages.at(0), 1, 0}, {pages.at(2), 1, 0}}};
  std::array<pinpool_registration*, 2> held{};
  EXPECT_C_OK(pinpool_cache_acquire_batch(cache, batch.data(), batch.size(), held.data()));
  for (pinpool_registration* each : held) pinpool_cache_release(cache, each);
  std::size_t count = 1;
  EXPECT_C_OK(pinpool_cache_find_overlapping(cache, pages.at(0), 4 * page, held.data(), &count));
  EXPECT_EQ(count, 2U);
  pinpool_leftover left{};
  count = 1;
  EXPECT_C_OK(pinpool_cache_flush(cache, &left, &count));
  EXPECT_TRUE(count == 1 && left.keys.piece.base == pages.at(0) && left.unpin_errno == 0);
  pinpool_cache_release(cache, held[0]);
  EXPECT_C_OK(pinpool_cache_invalidate(cache, pages.at(0), 1));
  EXPECT_EQ(count_of("bytes_pinned"), 0U);
}

TEST_F(CRegistration, DestroyingRefusesWhileSomethingStaysPinned) {
  pinpool_cache_release(cache, acquire(pages(2)));
  for (const char* way : {"by a miss", "by a hit"}) {
    pinpool_registration* held = acquire(pages(0));
    EXPECT_C_FAILS(pinpool_cache_destroy(cache), PINPOOL_BUSY, "still held") << way;
    pinpool_cache_release(cache, held);
  }
  EXPECT_TRUE(unpinned.empty());
  unpin_errno = EIO;
  EXPECT_C_FAILS(pinpool_cache_destroy(cache), PINPOOL_SYSTEM_ERROR, "cannot unpin");
  unpin_errno = 0;
}

TEST_F(CRegistration, PollingTellsWhenToUnpin) {
  pinpool_cache_release(cache, acquire(pages(0)));
  int descriptor = -1;
  EXPECT_C_OK(pinpool_cache_descriptor(cache, &descriptor));
  pages.replace(0);
  ASSERT_TRUE(is_readable(descriptor, 60s));
  std::size_t count = 0;
  EXPECT_C_OK(pinpool_cache_progress(cache, &count));
  EXPECT_EQ(count, 1U);
  EXPECT_STREQ(pinpool_cache_fallback(cache), "");
}

TEST_F(CRegistration, BadArgumentsAreNamed) {
  pinpool_cache_release(cache, acquire(pages(0)));
  pinpool_registration* none = nullptr;
  pinpool_cache* no_cache = nullptr;
  pinpool_registrar* no_registrar = nullptr;
  std::uint64_t value = 0;
  constexpr auto invalid = PINPOOL_INVALID_ARGUMENT;
  EXPECT_C_FAILS(pinpool_cache_acquire(nullptr, pages.at(0), 1, 0, &none), invalid, "`cache`");
  EXPECT_C_FAILS(pinpool_cache_acquire(cache, pages.at(0), 1, 0, nullptr), invalid,
                 "`registration`");
  EXPECT_C_FAILS(pinpool_cache_acquire(cache, pages.at(0), 0, 0, &none), invalid, "empty");
  EXPECT_C_FAILS(pinpool_cache_acquire(cache, pages.at(0) + 1, SIZE_MAX, 0, &none), invalid,
                 "wraps");
  for (const unsigned unknown : {1U << 4U, 1U << 15U, 1U << 31U}) {
    EXPECT_C_FAILS(pinpool_cache_acquire(cache, pages.at(0), 1, unknown, &none), invalid,
                   "unknown bits");
  }
  EXPECT_C_FAILS(pinpool_cache_counter(cache, "hits", &value), PINPOOL_NOT_FOUND, "\"hits\"");
  EXPECT_C_FAILS(pinpool_cache_create(registrar, "size=1", &no_cache), invalid, "max_bytes");
  EXPECT_C_FAILS(pinpool_registrar_create(nullptr, nullptr, nullptr, "", &no_registrar), invalid,
                 "`pin`");
  EXPECT_C_FAILS(pinpool_registrar_create_verbs(nullptr, "", &no_registrar), invalid, "`domain`");
  EXPECT_NE(pinpool_registrar_create_io_uring(-1, "", &no_registrar), PINPOOL_OK);
}

TEST_F(CRegistration, ARightIsNoAccessFlag) {
  for (const unsigned rights : {unsigned{PINPOOL_READ}, unsigned{PINPOOL_WRITE}}) {
    pinpool_registration* registration = nullptr;
    EXPECT_C_FAILS(pinpool_cache_acquire(cache, pages.at(0), 1, rights, &registration),
                   PINPOOL_INVALID_ARGUMENT, "are a peer's rights");
    pinpool_attachment* attachment = nullptr;
    EXPECT_C_FAILS(pinpool_pool_attach(pool, registrar, rights, "", nullptr, nullptr, &attachment),
                   PINPOOL_INVALID_ARGUMENT, "are a peer's rights");
  }
}

TEST_F(CRegistration, APinnedPoolGivesBlocksWithKeys) {
  pinpool_attachment* attachment = nullptr;
  EXPECT_C_FAILS(
      pinpool_pool_attach(pool, registrar, PINPOOL_BYPASS, "", nullptr, nullptr, &attachment),
      PINPOOL_INVALID_ARGUMENT, "unknown bits");
  ASSERT_EQ(pinpool_pool_attach(pool, registrar, PINPOOL_ACCESS_LOCAL_WRITE, "lazy=on", note, this,
                                &attachment),
            PINPOOL_OK);
  EXPECT_TRUE(requests.empty());
  pinpool_pinned_block pinned{};
  EXPECT_C_OK(pinpool_attachment_alloc(attachment, 10, 0, PINPOOL_BYPASS, &pinned));
  EXPECT_TRUE(pinned.own != nullptr && pinned.keys.piece.base == pinned.block);
  std::memcpy(pinned.block, "payload", 8);
  EXPECT_C_OK(pinpool_attachment_realloc(attachment, 100'000, 0, &pinned));
  EXPECT_STREQ(static_cast<char*>(pinned.block), "payload");
  EXPECT_TRUE(pinned.own == nullptr && pinned.keys.piece.length == 4_MiB && unpinned.size() == 1);
  pinpool_keys keys{};
  EXPECT_C_OK(pinpool_attachment_keys(attachment, pinned.block, 0, &keys));
  EXPECT_EQ(keys.piece.handle, pinpool_pool_base(pool));
  std::size_t count = 0;
  EXPECT_C_OK(pinpool_attachment_pieces(attachment, nullptr, &count));
  EXPECT_EQ(count, 1U);
  pinpool_pinned_block awaited{};
  EXPECT_C_FAILS(pinpool_attachment_alloc_wait(attachment, 4_MiB, 0, 0, 1000, &awaited),
                 PINPOOL_TIMED_OUT, "no room came");
  EXPECT_C_OK(pinpool_attachment_alloc_wait(attachment, 100'000, 0, 0, -1, &awaited));
  EXPECT_EQ(awaited.keys.piece.handle, keys.piece.handle);
  EXPECT_C_OK(pinpool_attachment_free(attachment, &awaited));
  EXPECT_C_OK(pinpool_attachment_free(attachment, &pinned));
  pinpool_attachment_close(attachment);
  EXPECT_EQ(notices.size(), 2U);
  void* all = pinpool_alloc(pool, 4_MiB - page, 0);
  EXPECT_NE(all, nullptr) << pinpool_last_error();
}

}  // namespace
}  // namespace test
