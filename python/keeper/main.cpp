// usage: pinpool-keeper NAME
// A pool ends with its last member, and would take with it the arrays that this member has sent and
// nobody has read yet. So an exiting Python process starts this in its place. It closes its
// standard output once it has joined, and leaves once no ticket is in transit.

#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <thread>

int main(int count, char** words) {
  if (count != 2) return 2;
  auto pool = pinpool::Pool::open(words[1], {.timeout = pinpool::TimeLimit()});
  if (!pool) return 1;
  pool->set_visiting(true);
  ::close(STDOUT_FILENO);
  while (pool->tickets_in_transit().value_or(0) != 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return 0;
}
