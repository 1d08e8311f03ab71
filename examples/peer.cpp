// One process exposes a pool block and some ordinary memory. Another, which is no member of the
// pool, reads the first in place and copies the second.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

using namespace pinpool::literals;

namespace {

constexpr std::byte filling{42};

int own(int socket) {
  auto pool = pinpool::Pool::create({.size = 16_MiB}).value();
  const auto block = pool.allocate(1_MiB).value();
  std::ranges::fill(block.bytes(), filling);
  const std::vector ordinary(1_MiB, filling);

  const auto first = pinpool::expose(block.bytes(), pinpool::Rights::read).value();
  const auto second = pinpool::expose(ordinary, pinpool::Rights::read).value();
  // Tokens are plain bytes, and can go by any way.
  const std::array tokens{first.token(), second.token()};
  char end = 0;
  return write(socket, tokens.data(), sizeof tokens) > 0 && read(socket, &end, 1) == 0 ? 0 : 1;
}  // Both tokens are revoked here.

bool reach(int socket) {
  std::array<pinpool::Token, 2> tokens;
  if (read(socket, tokens.data(), sizeof tokens) != sizeof tokens) return false;
  auto peers = pinpool::Peers::create().value();

  const auto mapping = peers.map(tokens[0]).value();
  const auto range = peers.describe(tokens[1]).value().range;
  std::vector<std::byte> copy(range.size);
  peers.read(tokens[1], range.address, copy).value();

  std::cout << "mapped " << mapping.bytes().size() << " bytes, and copied " << copy.size() << " by "
            << name_of(peers.way(tokens[1], range).value()) << '\n';
  return std::ranges::equal(mapping.bytes(), copy) && copy == std::vector(1_MiB, filling);
}

}  // namespace

int main() try {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) return 1;
  if (fork() == 0) {
    close(ends[0]);
    return own(ends[1]);
  }
  close(ends[1]);
  const bool is_intact = reach(ends[0]);
  close(ends[0]);
  wait(nullptr);
  return is_intact ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
