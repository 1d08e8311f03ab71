#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "os/descriptor.hpp"

// Non-blocking, close-on-exec SOCK_SEQPACKET sockets. An address is abstract, of at most 107 bytes.

namespace pinpool::os {

inline constexpr std::size_t max_passed_descriptors = 8;

SysResult<Descriptor> bind_socket(std::string_view address);
SysResult<> start_listening(int socket);
SysResult<Descriptor> accept_connection(int listener);
SysResult<Descriptor> connect_socket(std::string_view address);
SysResult<std::pair<Descriptor, Descriptor>> create_socket_pair();

/// The effective user of whoever connected, or of whoever began to listen.
SysResult<uid_t> peer_user(int socket);
/// False for the id under which a user namespace shows all the users that it does not map.
bool identifies_one_user(uid_t user);

/// False if the time ran out or a signal came.
bool wait_readable(int socket, std::chrono::nanoseconds timeout);

SysResult<> send_packet(int socket, std::span<const std::byte> bytes,
                        std::span<const int> descriptors);

struct Packet {
  std::size_t size = 0;  ///< 0 once the peer has closed
  std::vector<Descriptor> descriptors;
};

/// Leaves the packet queued, so that it can be read again. Gives EMFILE if descriptors were lost.
SysResult<Packet> peek_packet(int socket, std::span<std::byte> bytes);

}  // namespace pinpool::os
