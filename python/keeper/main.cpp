// usage: pinpool-keeper NAME
// A pool ends with its last member, and would take with it the arrays that this member has sent and
// nobody has read yet. So a Python process starts this when it exits as the last user, or sends as
// the only member. It closes its standard output once it has joined, and leaves once no ticket is
// in transit.

#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <thread>

int main(int count, char** words) {
  if (count != 2) return 2;
  // The starter waits for its child, and so is left with none that it does not know.
  if (const pid_t child = ::fork(); child != 0) return child < 0 ? 1 : 0;
  auto pool = pinpool::Pool::open(words[1], {.timeout = pinpool::TimeLimit()});
  if (!pool) return 1;
  pool->set_visiting(true);
  const auto is_needed = [&] { return pool->tickets_in_transit().value_or(0) != 0; };
  // One keeper is enough, and an exclusive side of a channel is a lock that its death releases.
  // Each looks again after releasing it, for a newcomer that found it taken.
  while (is_needed()) {
    const auto lock = pool->receiver("pinpool-keeper", {.capacity = 1, .exclusive = true});
    if (lock.status() == pinpool::Status::busy) return 0;
    ::dup2(STDIN_FILENO, STDOUT_FILENO);  // Ends the pipe, and keeps the number taken.
    while (is_needed()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return 0;
}
