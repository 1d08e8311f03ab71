// What `pinpool run` adds to malloc, and what it does with the memory that is freed.

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <pinpool/pinpool.hpp>

#include <csignal>
#include <fstream>

#include "preload/buffer.hpp"

namespace test {
namespace {

using namespace pinpool;

bool is_shared_block(void* block, std::size_t size) {
  const bool is_in_heap = is_shared({static_cast<std::byte*>(block), size});
  std::free(block);
  return is_in_heap;
}

Cache counting_cache(std::size_t& pins) {
  const auto pin = [&pins](const Request& /*request*/, Keys& /*keys*/) { return ++pins, 0; };
  const auto unpin = [](const Piece& /*piece*/) { return 0; };
  return Cache::create(Registrar::from_callbacks(pin, unpin, {.threads = Threads::any}).value())
      .value();
}

TEST(SharedMalloc, ItServesEachCallFromTheLeastSizeOn) {
  in_fresh_process([] {
    constexpr std::size_t size = 64_KiB;
    void* aligned = nullptr;
    ASSERT_EQ(::posix_memalign(&aligned, 64, size), 0);
    for (void* block : {std::malloc(size), aligned, std::aligned_alloc(64, size),
                        ::memalign(64, size), ::valloc(size), std::realloc(nullptr, size),
                        ::reallocarray(std::malloc(9), 2, size / 2)}) {
      EXPECT_TRUE(is_shared_block(block, size));
    }
    EXPECT_FALSE(is_shared_block(std::malloc(size - 1), 1));
    EXPECT_FALSE(is_shared_block(std::calloc(1, size), 1));
  });
}

TEST(SharedMalloc, ItServesNewWhichThrowsAsEver) {
  in_fresh_process([] {
    struct Plain {
      std::array<char, 64_KiB> bytes;
    };
    struct alignas(256) Aligned : Plain {};
    const auto serves = []<class Type>(std::type_identity<Type>) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): the array operators are under test.
      const auto array = std::make_unique<Type[]>(2);
      const auto object = std::make_unique<Type>();
      const std::unique_ptr<Type> unthrown(new (std::nothrow) Type);
      return is_shared_block(array.get(), 64_KiB) && is_shared_block(object.get(), 64_KiB) &&
             is_shared_block(unthrown.get(), 64_KiB);
    };
    for (int turn = 0; turn < 100; ++turn) {
      EXPECT_TRUE(serves(std::type_identity<Plain>()));
      EXPECT_TRUE(serves(std::type_identity<Aligned>()));
    }
    // mimalloc's own operator aborts where others throw.
    if (has_symbol("mi_malloc")) return;
    static int calls_of_handler = 0;
    std::set_new_handler([] {
      ++calls_of_handler;
      throw std::bad_alloc();
    });
    EXPECT_THROW(std::vector<char>(std::size_t{1} << 60U), std::bad_alloc);
    EXPECT_EQ(calls_of_handler, 1);
  });
}

TEST(SharedMalloc, APeerMapsABufferOnceItIsExposed) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    const Exposure exposure = expose(buffer.bytes, Rights::read_write).value();
    in_fresh_process([&] {
      Peers peers = Peers::create({.xpmem = false}).value();
      const Mapping mapping = peers.map(exposure.token()).value();
      EXPECT_TRUE(is_all(mapping.bytes(), 3));
      set_all(mapping.bytes(), 4);
      EXPECT_TRUE(is_all(buffer.bytes, 3));
    });
    EXPECT_TRUE(is_all(buffer.bytes, 4));
  });
}

TEST(SharedMalloc, DiscardingPinnedPagesZeroesThemAndKeepsThePin) {
  in_fresh_process([] {
    std::size_t pins = 0;
    Cache cache = counting_cache(pins);
    const Buffer buffer(1_MiB, 3);
    EXPECT_TRUE(cache.acquire(buffer.bytes, Access::local_write));
    ASSERT_EQ(::madvise(buffer.bytes.data(), 1_MiB, MADV_DONTNEED), 0);
    EXPECT_EQ(bytes_in_memory(buffer.bytes), 1_MiB);
    EXPECT_TRUE(is_all(buffer.bytes, 0));
    EXPECT_TRUE(cache.acquire(buffer.bytes, Access::local_write));
    EXPECT_EQ(pins, 1U);
  });
}

TEST(SharedMalloc, MuchFreedMemoryGoesBackAtOnceAndLittleIsReused) {
  in_fresh_process([] {
    const auto large = Buffer(40_MiB, 1).bytes;
    EXPECT_EQ(bytes_in_memory(large), 0U);
    const auto modest = Buffer(1_MiB, 1).bytes;
    EXPECT_EQ(bytes_in_memory(modest), 1_MiB);
    EXPECT_EQ(Buffer(1_MiB).bytes.data(), modest.data());
  });
}

TEST(SharedMalloc, ABlockThatIsGivenToLibcsOwnFreeGoesBackToo) {
  in_fresh_process([] {
    Buffer buffer(40_MiB, 1);
    const auto bytes = std::exchange(buffer.bytes, {});
    ASSERT_TRUE(is_shared(bytes));
    reinterpret_cast<void (*)(void*)>(::dlsym(RTLD_DEFAULT, "__libc_free"))(bytes.data());
    EXPECT_EQ(bytes_in_memory(bytes), 0U);
  });
}

TEST(SharedMalloc, ALoopReusesItsLargeBlockWhichGoesSoonAfterTheLoop) {
  in_fresh_process([] {
    std::span<std::byte> freed;
    const auto is_reused = [&] {
      const Buffer buffer(40_MiB);
      const bool has_pages = bytes_in_memory(freed = buffer.bytes) == 40_MiB;
      set_all(buffer.bytes, 1);
      return has_pages;
    };
    ASSERT_TRUE(eventually(is_reused));
    EXPECT_TRUE(eventually([&] { return bytes_in_memory(freed) == 0 && count_threads() == 1; }));
    // Nor is it kept beside a block that cannot use it.
    EXPECT_TRUE(eventually([&] {
      if (!is_reused()) return false;
      const Buffer larger(300_MiB);
      return bytes_in_memory(freed) == 0;
    }));
  });
}

TEST(SharedMalloc, PrivatePagesEndTheTokensOfTheirPartOfTheHeap) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    const Exposure exposure = expose(buffer.bytes, Rights::read).value();
    ASSERT_EQ(::madvise(buffer.bytes.data(), page, MADV_WIPEONFORK), 0);
    in_fresh_process([&] {
      EXPECT_EQ(Peers::create().value().map(exposure.token()).status(), Status::not_found);
    });
  });
}

/// Has seccomp answer one system call of this thread in one way, and all others in another.
void filter_calls(std::uint32_t call, std::uint32_t answer, std::uint32_t other_answer) {
  auto filter = std::to_array<sock_filter>(
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, answer),
       BPF_STMT(BPF_RET | BPF_K, other_answer)});
  const sock_fprog program{filter.size(), filter.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST(SharedMalloc, AHitMakesNoSystemCallAlsoInADefaultContainer) {
  in_fresh_process([] {
    // The second way to a userfaultfd is an ioctl.
    for (const int call : {SYS_userfaultfd, SYS_ioctl})
      filter_calls(static_cast<std::uint32_t>(call), SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
    std::size_t pins = 0;
    Cache cache = counting_cache(pins);
    const Buffer buffer(1_MiB, 3);
    for (int turn = 0; turn < 2; ++turn)
      ASSERT_TRUE(cache.acquire(buffer.bytes, Access::local_write));
    filter_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    const bool is_acquired = cache.acquire(buffer.bytes, Access::local_write).has_value();
    ::_exit(is_acquired && pins == 1 ? 0 : 1);
  });
}

TEST(SharedMalloc, FreedMemoryAlsoGoesFromUnderACachesIdleEntry) {
  in_fresh_process([] {
    std::size_t pins = 0;
    Cache cache = counting_cache(pins);
    std::span<std::byte> freed;
    {
      const Buffer buffer(40_MiB, 1);
      EXPECT_TRUE(cache.acquire(freed = buffer.bytes, Access::local_write));
    }
    EXPECT_TRUE(eventually([&] { return bytes_in_memory(freed) <= 4_MiB; }));
  });
}

TEST(SharedMalloc, ABlockGrowsInPlaceAndItsGuardPageGoesWithIt) {
  in_fresh_process([] {
    std::byte* start = nullptr;
    {
      Buffer buffer(100_KiB);
      start = buffer.bytes.data();
      ASSERT_TRUE(buffer.resize(20_MiB));
      EXPECT_EQ(buffer.bytes.data(), start);
      ASSERT_EQ(::mprotect(start, page, PROT_NONE), 0);
    }
    EXPECT_EQ(Buffer(1_MiB, 1).bytes.data(), start);
  });
}

TEST(SharedMalloc, AFileThatIsMappedOverABlockGetsNobodyElsesBytes) {
  in_fresh_process([] {
    const int file = ::memfd_create("user", 0);
    ASSERT_EQ(::ftruncate(file, 1_MiB), 0);
    const auto map_file = [file](void* address, int flags) {
      void* const start =
          ::mmap(address, 1_MiB, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, 0);
      return std::span(static_cast<std::byte*>(start), 1_MiB);
    };
    const auto in_file = map_file(nullptr, 0);
    set_all(in_file, 8);
    {
      const Buffer buffer(40_MiB, 1);
      const auto overlay = map_file(&buffer.bytes[1_MiB], MAP_FIXED);
      EXPECT_FALSE(is_shared(overlay));
      in_fresh_process(
          [&] { EXPECT_TRUE(is_all(overlay, 8) && is_all(buffer.bytes.first(1_MiB), 1)); });
    }
    for (int turn = 0; turn < 2; ++turn) EXPECT_TRUE(is_all(Buffer(40_MiB, 2).bytes, 2));
    EXPECT_TRUE(is_all(in_file, 8));
  });
}

TEST(SharedMalloc, AForkWithNoRoomForTheCopyFails) {
  in_fresh_process([] {
    const Buffer untouched(500_MiB);
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * page + 100_MiB, RLIM_INFINITY};
    ASSERT_EQ(::setrlimit(RLIMIT_AS, &limit), 0);
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    EXPECT_EQ(std::pair(child, errno), std::pair(-1, ENOMEM));
    EXPECT_EQ(::wait(nullptr), -1);
  });
}

TEST(SharedMalloc, ALockEndsWithItsBlockAndMlockallEndsTheSharing) {
  in_fresh_process([] {
    ASSERT_EQ(::mlock(Buffer(1_MiB).bytes.data(), page), 0);
    const Buffer next(1_MiB, 1);
    EXPECT_EQ(::madvise(next.bytes.data(), page, MADV_DONTNEED), 0);
    ASSERT_EQ(::mlockall(MCL_FUTURE), 0);
    EXPECT_FALSE(is_shared_block(std::malloc(64_KiB), 1));
  });
}

TEST(SharedMalloc, ItNeverCallsTheProgramsLogCallback) {
  in_fresh_process([] {
    int lines = 0;
    set_log_callback(
        LogLevel::debug, [](void* count, LogLevel, const char*) { ++*static_cast<int*>(count); },
        &lines);
    EXPECT_TRUE(is_shared(Buffer(100_MiB).bytes));
    EXPECT_EQ(lines, 0);
    EXPECT_TRUE(Pool::create({.size = 1_MiB}));
    EXPECT_GT(lines, 0);
  });
}

TEST(SharedMalloc, AForkWithoutHandlersLeavesTheParentsPagesShared) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    const pid_t child = ::_Fork();
    if (child == 0) ::_exit(0);
    ASSERT_EQ(::waitpid(child, nullptr, 0), child);
    EXPECT_TRUE(is_shared(buffer.bytes));
    EXPECT_TRUE(is_shared(Buffer(1_MiB, 4).bytes));
  });
}

TEST(SharedMalloc, AChildOfCloneClosesTheHeapsMemoryFileUnlessItSharesTheTable) {
  static constexpr auto count_files = [] {
    return std::ranges::count_if(
        std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& each) {
          std::error_code error;
          return read_symlink(each.path(), error).string().starts_with("/memfd:pinpool ");
        });
  };
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    for (const int flags : {0, CLONE_FILES}) {
      const auto child = static_cast<pid_t>(::syscall(SYS_clone, SIGCHLD | flags, 0, 0, 0, 0));
      if (child == 0) ::_exit(static_cast<int>(count_files()));
      int status = -1;
      ASSERT_EQ(::waitpid(child, &status, 0), child);
      EXPECT_EQ(WEXITSTATUS(status), flags == 0 ? 0 : 1);
      EXPECT_EQ(count_files(), 1);
    }
  });
}

TEST(SharedMalloc, TheHeapsOwnCallFreesABlockWithPrivatePages) {
  in_fresh_process([] {
    void* const block = process_heap::allocate(1_MiB, page).value();
    ASSERT_EQ(::madvise(block, page, MADV_WIPEONFORK), 0);
    EXPECT_TRUE(process_heap::free(block));
  });
}

TEST(SharedMalloc, AChildOfARawSystemCallCannotHarmItsParent) {
  in_fresh_process([] {
    const Buffer buffer(1_MiB, 3);
    // The library lets a clone with CLONE_SETTLS pass, so that stands for a program's own
    // instruction. Which of the last two arguments is the TLS depends on the processor.
    void* const tls = __builtin_thread_pointer();
    const auto child =
        static_cast<pid_t>(::syscall(SYS_clone, SIGCHLD | CLONE_SETTLS, 0L, 0L, tls, tls));
    if (child == 0) {
      const bool is_mapped = ::msync(buffer.bytes.data(), page, MS_ASYNC) == 0;
      std::free(buffer.bytes.data());
      // Its own child keeps what it has mapped where the heap was.
      void* const reused = ::mmap(buffer.bytes.data(), page, PROT_READ,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
      const bool is_kept = Child([=] { EXPECT_EQ(*static_cast<char*>(reused), 0); }).succeeds();
      ::_exit(is_mapped || !is_kept || is_shared(Buffer(1_MiB, 4).bytes) ? 1 : 0);
    }
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    const Buffer next(1_MiB, 5);
    EXPECT_TRUE(is_all(buffer.bytes, 3));
  });
}

}  // namespace
}  // namespace test
