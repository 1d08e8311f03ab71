// One process writes blocks into another's memory by RDMA. Each has a pool that is pinned once, so
// a block comes with its keys and no transfer registers anything. A socket carries the addresses.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <utility>

#include "connection.hpp"

using namespace pinpool::literals;
using pinpool::Access;
using rdma_write::Address;
using rdma_write::Connection;
using rdma_write::Target;

namespace {

constexpr int block_count = 16;
constexpr std::size_t block_size = 64_KiB;
constexpr int skipped = 77;

template <class Message>
void tell(int socket, const Message& message) {
  if (send(socket, &message, sizeof message, MSG_NOSIGNAL) != sizeof message) {
    throw std::runtime_error("the other process has gone");
  }
}

template <class Message>
Message hear(int socket) {
  Message message{};
  if (recv(socket, &message, sizeof message, 0) != sizeof message) {
    throw std::runtime_error("the other process has gone");
  }
  return message;
}

/// The attachment keeps both the pool and the registrar alive.
pinpool::Attachment make_pinned_pool(const Connection& connection, Access access) {
  auto pool =
      pinpool::Pool::create({.kind = pinpool::PoolKind::process_private, .size = 2_MiB}).value();
  return pool.attach(pinpool::Registrar::for_verbs(connection.domain()).value(), access).value();
}

int write_blocks(Connection& connection, int socket) {
  auto memory = make_pinned_pool(connection, Access::local_read);
  for (int number = 1; number <= block_count; ++number) {
    const auto source = memory.allocate(block_size).value();
    std::ranges::fill(source.block.bytes(), static_cast<std::byte>(number));
    connection.write(source.block.bytes(), source.piece.keys.lkey, hear<Target>(socket));
    tell(socket, number);
  }
  return 0;
}

int receive_blocks(const Connection& connection, int socket) {
  auto memory = make_pinned_pool(connection, Access::remote_write);
  int intact = 0;
  for (int count = 0; count < block_count; ++count) {
    // This rkey opens the block's whole piece. With Flags::bypass it would open the block alone.
    const auto target = memory.allocate(block_size).value();
    tell(socket,
         Target{reinterpret_cast<std::uintptr_t>(target.block.data()), target.piece.keys.rkey});
    const auto number = static_cast<std::byte>(hear<int>(socket));
    if (std::cmp_equal(std::ranges::count(target.block.bytes(), number), block_size)) ++intact;
  }
  std::cout << intact << " of " << block_count << " blocks arrived intact\n";
  return intact == block_count ? 0 : 1;
}

}  // namespace

int main() try {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0) return 1;
  const pid_t writer = fork();
  if (writer < 0) return 1;
  const bool is_writer = writer == 0;
  const int socket = sockets[is_writer ? 0 : 1];
  close(sockets[is_writer ? 1 : 0]);

  const auto connection = Connection::open();
  if (!connection) {
    if (!is_writer) std::cout << "skipped: no RDMA device is active; see `pinpool info`\n";
    return skipped;
  }
  tell(socket, connection->address());
  connection->connect(hear<Address>(socket));
  if (is_writer) return write_blocks(*connection, socket);

  const int outcome = receive_blocks(*connection, socket);
  int status = 0;
  return waitpid(writer, &status, 0) == writer && status == 0 ? outcome : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
