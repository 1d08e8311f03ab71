#include "support/registrar.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <atomic>
#include <bit>
#include <system_error>

#include "core/range.hpp"

namespace test {

RecordingDevice::RecordingDevice(const RegistrarOptions& options)
    : options_(options),
      registrar_(Registrar::from_callbacks(std::bind_front(&RecordingDevice::pin, this),
                                           std::bind_front(&RecordingDevice::unpin, this), options)
                     .value()) {}

RecordingDevice::~RecordingDevice() { EXPECT_EQ(live_.size(), 0U) << "pins are left"; }

Cache RecordingDevice::cache(std::string_view options, PieceNotice notice) const {
  return Cache::create(*registrar_, CacheOptions::parse(options).value(), std::move(notice))
      .value();
}

int RecordingDevice::pin(const Request& request, Keys& keys) const {
  if (const int error = before_pin ? before_pin(request) : 0) return error;
  const core::Range range = core::Range::of(request.range);
  EXPECT_TRUE(range.begin % page == 0 && range.end % page == 0 && range.size() != 0);
  EXPECT_LE(range.size(), options_.max_piece.value_or(SIZE_MAX));
  const std::lock_guard lock(mutex_);
  if (live_.size() >= max_keys) return ENOMEM;
  if (options_.overlap == false) {
    for (const auto& [key, other] : live_) {
      EXPECT_FALSE(range.overlaps(core::Range::of({other.base, other.length}))) << "pinned twice";
    }
  }
  keys.lkey = static_cast<std::uint32_t>(++pins);
  live_[keys.lkey] = {range.bytes().data(), range.size(), keys, request.access, request.flags};
  bytes_ever_pinned += range.size();
  most_bytes_pinned = std::max<std::size_t>(most_bytes_pinned, bytes_pinned += range.size());
  return 0;
}

int RecordingDevice::unpin(const Piece& piece) const {
  if (const int error = before_unpin ? before_unpin(piece) : 0) return error;
  const std::lock_guard lock(mutex_);
  EXPECT_EQ(live_.erase(piece.keys.lkey), 1U) << "unpinned twice";
  bytes_pinned -= piece.length;
  ++unpins;
  return 0;
}

std::vector<Piece> RecordingDevice::live() const {
  const std::lock_guard lock(mutex_);
  std::vector<Piece> pieces;
  pieces.reserve(live_.size());
  for (const auto& [key, piece] : live_) pieces.push_back(piece);
  return pieces;
}

bool RecordingDevice::is_live(const Piece& piece) const {
  const std::lock_guard lock(mutex_);
  return live_.contains(piece.keys.lkey);
}

void* address_apart() {
  static std::atomic<std::uintptr_t> given = 0;
  constexpr std::uintptr_t first = 0x3000'0000'0000;
  constexpr std::uintptr_t places = 3000;  // They end before the area of pools.
  return std::bit_cast<void*>(first + given++ % places * 4 * 1_GiB);
}

std::span<std::byte> map_apart(std::size_t size) {
  void* const pages =
      ::mmap(address_apart(), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  ::madvise(pages, size, MADV_NOHUGEPAGE);  // io_uring would charge a huge page whole.
  return {static_cast<std::byte*>(pages), size};
}

Pages::Pages(std::size_t count, int flags) : count_(count) {
  // Shared pages on either side, since a private page after the mapping would be watched as its
  // reserve.
  void* fenced = ::mmap(address_apart(), (count + 2) * page, PROT_NONE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  start_ = static_cast<std::byte*>(fenced) + page;
  if (fenced == MAP_FAILED ||
      ::mmap(start_, count * page, PROT_READ | PROT_WRITE,
             flags | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    throw std::bad_alloc();
  }
}

Pages::~Pages() { ::munmap(start_ - page, (count_ + 2) * page); }

void Pages::replace(std::size_t first, std::size_t count) const {
  EXPECT_EQ(::mmap(at(first), count * page, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0),
            at(first));
}

Piece use(Cache& cache, std::span<const std::byte> range, Access access, Flags flags) {
  return cache.acquire(range, access, flags).value().piece(range.data()).value();
}

Piece first_piece(const Registration& registration) {
  return registration.piece(registration.bytes().data()).value();
}

bool is_same(std::span<const std::byte> range, const Piece& piece) {
  return piece.base == range.data() && piece.length == range.size();
}

void refuse_system_call(long number) {
  std::array<sock_filter, 4> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(number), 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

}  // namespace test
