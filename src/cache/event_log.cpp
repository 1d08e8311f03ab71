#include "cache/event_log.hpp"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace pinpool::cache {

constinit EventLog event_log;

// A sanitizer's runtime has locks too. So this is not instrumented, and makes plain system calls,
// which none intercepts.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's methods would be instrumented.
__attribute__((no_sanitize("address", "thread", "undefined"))) bool EventLog::fill_from(
    int userfault, int news, int stop) noexcept {
  auto* records = reinterpret_cast<Record*>(&records_);
  constexpr std::size_t capacity = sizeof records_ / sizeof(Record);
  for (Place place = sequence_.load();;) {
    pollfd readable[]{{.fd = userfault, .events = POLLIN, .revents = 0},
                      {.fd = stop, .events = POLLIN, .revents = 0}};
    ::syscall(SYS_ppoll, readable, 2, nullptr, nullptr, 0);
    if ((readable[1].revents & POLLIN) != 0) return true;
    sequence_.store(place + 1);
    uffd_msg messages[batch];
    const long size = ::syscall(SYS_read, userfault, messages, sizeof messages);
    // The sequence stays odd, so nothing that is watched passes for valid any more.
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) return false;

    for (long index = 0; index < size / long{sizeof(uffd_msg)}; ++index, place += 2) {
      const auto& details = messages[index].arg;
      const bool moved = messages[index].event == UFFD_EVENT_REMAP;
      Record& record = records[place / 2 % capacity];
      record.begin.store(moved ? details.remap.from : details.remove.start);
      record.end.store(moved ? details.remap.from + details.remap.len : details.remove.end);
      record.moved_to.store(moved ? details.remap.to : 0);
      if (messages[index].event != UFFD_EVENT_REMOVE) unmappings_.fetch_add(1);
    }
    sequence_.store(place);
    const std::uint64_t one = 1;
    ::syscall(SYS_write, news, &one, sizeof one);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace pinpool::cache
