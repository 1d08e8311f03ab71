#include "support/remote.hpp"

#include "support/containers.hpp"
#include "support/registrar.hpp"

namespace test {
namespace {

std::byte paint_at(std::uint64_t address, unsigned seed) {
  return static_cast<std::byte>((address * 0x9e3779b97f4a7c15 >> 56U) + seed);
}

}  // namespace

Offer offer(std::span<std::byte> range, Rights rights) {
  return {expose(range, rights).value().release(),
          {reinterpret_cast<std::uint64_t>(range.data()), range.size()}};
}

void paint(std::span<std::byte> bytes, std::uint64_t address, unsigned seed) {
  std::byte* const start = bytes.data();
  for (std::size_t at = 0, size = bytes.size(); at < size; ++at)
    start[at] = paint_at(address + at, seed);
}

bool is_painted(std::span<const std::byte> bytes, std::uint64_t address, unsigned seed) {
  std::vector<std::byte> expected(bytes.size());
  paint(expected, address, seed);
  return !bytes.empty() && std::memcmp(bytes.data(), expected.data(), bytes.size()) == 0;
}

Remote::Desk::Desk() {
  ::sem_init(&asked, 1, 0);
  ::sem_init(&answered, 1, 0);
}

Remote::Remote(const std::function<void()>& prepare, int unshared)
    : child_([&] {
        if (unshared == 0) serve(prepare);
        require(::unshare(unshared), "unshare");
        Child([&] { serve(prepare); }).wait();
      }) {}

void Remote::serve(const std::function<void()>& prepare) {
  prepare();
  for (;;) {
    TEMP_FAILURE_RETRY(::sem_wait(&desk_->asked));
    try {
      desk_->call(*desk_);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the child threw: " << error.what();
    }
    (void)std::fflush(nullptr);
    desk_->has_failed = testing::Test::HasFailure();
    ::sem_post(&desk_->answered);
  }
}

void Remote::await_call() {
  ::sem_post(&desk_->asked);
  const timespec limit{.tv_sec = std::time(nullptr) + 120, .tv_nsec = 0};
  if (TEMP_FAILURE_RETRY(::sem_timedwait(&desk_->answered, &limit)) != 0 || desk_->has_failed)
    throw std::runtime_error("the child has failed");
}

std::vector<Pool>& Remote::pools() {
  static std::vector<Pool> made;
  return made;
}

Offer Remote::make(Where where, std::size_t size, Rights rights) {
  return run([=] {
    std::size_t room = size + 2_MiB;
    void* start = where == Where::pool ? pools().emplace_back(make_pool(room)).base()
                                       : ::mmap(address_apart(), room, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (where == Where::pool) start = allocate(pools().back(), size, 2_MiB);
    const Offer made =
        offer({static_cast<std::byte*>(std::align(2_MiB, size, start, room)), size}, rights);
    paint(made.bytes(), made.range.address, 1);
    return made;
  });
}

Offer Remote::expose(RemoteRange range, Rights rights) {
  return run([=] { return offer(Offer{{}, range}.bytes(), rights); });
}

void Remote::revoke(const Offer& offered) {
  run([=] { EXPECT_TRUE(Exposure(offered.token).revoke()); });
}

Status Remote::withdraw(const Offer& offered, Timeout timeout) {
  return run([=] { return pinpool::withdraw(offered.bytes(), timeout).status(); });
}

bool Remote::has_paint(RemoteRange range, unsigned seed) {
  return run([=] { return is_painted(Offer{{}, range}.bytes(), range.address, seed); });
}

Peers make_peers(std::string_view options) {
  return Peers::create(PeersOptions::parse(options).value()).value();
}

std::string counts(const Peers& peers) {
  const PeersStats now = peers.stats();
  std::string text;
  for (const auto& [name, value] : {std::pair("hit", now.hit),
                                    {"valid", now.valid},
                                    {"invalid", now.invalid},
                                    {"miss", now.miss},
                                    {"evicted", now.evicted},
                                    {"found", now.found},
                                    {"notfound", now.notfound}}) {
    if (value != 0) text += (text.empty() ? "" : " ") + (name + ("=" + std::to_string(value)));
  }
  return text;
}

testing::AssertionResult reads_paint(Peers& peers, const Offer& offered, RemoteRange range,
                                     unsigned seed, Copy copy) {
  std::vector<std::byte> bytes(range.size);
  if (auto read = is_ok(peers.read(offered.token, range.address, bytes, copy)); !read) return read;
  if (is_painted(bytes, range.address, seed)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "other bytes were read";
}

}  // namespace test
