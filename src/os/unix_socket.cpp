#include "os/unix_socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <limits>

#include "os/time.hpp"

namespace pinpool::os {
namespace {

constexpr int socket_type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;

using Attach = int (*)(int, const sockaddr*, socklen_t);

SysResult<Descriptor> attached_socket(std::string_view address, Attach attach) {
  sockaddr_un place{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t length = address.copy(&place.sun_path[1], sizeof place.sun_path - 1);
  auto socket = Descriptor::from(::socket(AF_UNIX, socket_type, 0));
  if (socket && attach(socket->get(), reinterpret_cast<const sockaddr*>(&place),
                       static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) != 0) {
    return last_errno();
  }
  return socket;
}

/// A message header with the storage that it points to.
struct Envelope {
  Envelope(void* bytes, std::size_t size) : payload{bytes, size} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec payload;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int) * max_passed_descriptors)> control{};
  msghdr header{};
};

}  // namespace

SysResult<Descriptor> bind_socket(std::string_view address) {
  return attached_socket(address, ::bind);
}

SysResult<Descriptor> connect_socket(std::string_view address) {
  return attached_socket(address, ::connect);
}

SysResult<> start_listening(int socket) { return checked(::listen(socket, SOMAXCONN)); }

SysResult<Descriptor> accept_connection(int listener) {
  return Descriptor::from(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

SysResult<std::pair<Descriptor, Descriptor>> create_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, socket_type, 0, ends.data()) != 0) return last_errno();
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

SysResult<uid_t> peer_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return last_errno();
  return peer.uid;
}

bool identifies_one_user(uid_t user) {
  uid_t overflow = 0;
  if (!(std::ifstream("/proc/sys/kernel/overflowuid") >> overflow)) overflow = 65534;
  if (user != overflow) return true;
  std::ifstream map("/proc/self/uid_map");
  if (!map) return errno == ENOENT;  // The kernel has no user namespaces.
  uid_t inside = 0;
  uid_t outside = 0;
  uid_t count = 0;
  map >> inside >> outside >> count;
  return count == std::numeric_limits<uid_t>::max();
}

bool wait_readable(int socket, std::chrono::nanoseconds timeout) {
  pollfd request{.fd = socket, .events = POLLIN, .revents = 0};
  const timespec limit = to_timespec(timeout);
  return ::ppoll(&request, 1, &limit, nullptr) > 0;
}

SysResult<> send_packet(int socket, std::span<const std::byte> bytes,
                        std::span<const int> descriptors) {
  Envelope envelope(const_cast<std::byte*>(bytes.data()), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::ranges::copy(std::as_bytes(descriptors), reinterpret_cast<std::byte*>(CMSG_DATA(rights)));
  envelope.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  return checked(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL));
}

SysResult<Packet> peek_packet(int socket, std::span<std::byte> bytes) {
  Packet packet;
  packet.descriptors.reserve(max_passed_descriptors);
  Envelope envelope(bytes.data(), bytes.size());
  const ssize_t size =
      ::recvmsg(socket, &envelope.header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return last_errno();
  packet.size = static_cast<std::size_t>(size);
  for (cmsghdr* part = CMSG_FIRSTHDR(&envelope.header); part != nullptr;
       part = CMSG_NXTHDR(&envelope.header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
      packet.descriptors.emplace_back(number);
    }
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) return tl::unexpected<int>(EMFILE);
  return packet;
}

}  // namespace pinpool::os
