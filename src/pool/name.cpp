#include "pool/name.hpp"

#include <thread>

#include "core/deadline.hpp"
#include "core/error.hpp"
#include "os/unix_socket.hpp"
#include "pool/handshake.hpp"

namespace pinpool::pool {
namespace {

using namespace std::chrono_literals;
using core::fail;
using core::fail_system;

constexpr Timeout first_patience = 50ms;
constexpr Timeout longest_patience = 400ms;
constexpr Timeout pause_between_looks = 2ms;
constexpr Timeout pause_between_claims = 100ms;
constexpr unsigned joiners_per_step = 16;

bool is_user(int socket, uid_t user) {
  return os::peer_user(socket) == user && os::identifies_one_user(user);
}

bool are_same_pool(const PoolFiles& one, const PoolFiles& other) {
  const auto first = os::inspect_memory_file(one.bookkeeping.get());
  const auto second = os::inspect_memory_file(other.bookkeeping.get());
  return first && second && first->inode == second->inode;
}

}  // namespace

Name::Name(std::string_view text)
    : text_(text), address_(core::format("pinpool/{}/{}", ::geteuid(), text)), user_(::geteuid()) {}

Result<> Name::claim() {
  const process::StateLock lock;
  auto socket = os::bind_socket(address_);
  if (!socket && socket.error() == EADDRINUSE) {
    return fail(Status::already_exists,
                "a pool named {} exists already; open it, or choose another name",
                core::quoted(text_));
  }
  if (!socket) return fail_system(socket.error(), "cannot take the name " + core::quoted(text_));
  listener_.reset(std::move(*socket));
  return {};
}

Result<PoolFiles> Name::ask(Timeout patience) {
  // First, since it needs a descriptor too, and the lack of one should be reported as that.
  const bool is_provable = os::identifies_one_user(user_);
  // Uninherited, since the listener lies in its queue.
  const auto owner = std::make_unique<process::UninheritedDescriptor>();
  process::UninheritedDescriptor& connection = *owner;
  {
    const process::StateLock lock;
    auto socket = os::connect_socket(address_);
    if (!socket && socket.error() == ECONNREFUSED) {
      return fail(Status::not_found, "user {} has no pool named {}", user_, core::quoted(text_));
    }
    if (!socket && socket.error() == EAGAIN) return core::fail_literal(Status::timed_out, "");
    if (!socket) return fail_system(socket.error(), "cannot reach pool " + core::quoted(text_));
    connection.reset(std::move(*socket));
  }
  if (!is_provable || os::peer_user(connection.get()) != user_) {
    return fail(Status::permission_denied,
                "pool {} was made by user {}, who cannot be shown to be this user ({})",
                core::quoted(text_), os::peer_user(connection.get()).value_or(0), user_);
  }
  const core::Deadline deadline(patience);
  while (!os::wait_readable(connection.get(), deadline.remaining())) {
    if (deadline.passed()) return core::fail_literal(Status::timed_out, "");
  }
  const process::StateLock lock;
  auto welcome = read_welcome(connection.get());
  PINPOOL_TRY(welcome);
  listener_.reset(std::move(welcome->listener));
  return std::move(welcome->files);
}

Result<PoolFiles> Name::fetch(Timeout timeout, Timeout patience) {
  const core::Deadline appearance(timeout);
  core::Deadline handshake(patience);
  for (Timeout attempt = first_patience;; std::this_thread::sleep_for(pause_between_looks)) {
    auto files = ask(attempt);
    if (files.status() == Status::not_found && !appearance.passed()) {
      handshake = core::Deadline(patience);
    } else if (files.status() != Status::timed_out && files.status() != Status::peer_gone) {
      return files;
    } else if (handshake.passed()) {
      return fail(Status::timed_out,
                  "no member of pool {} answered within {}; they may all be stopped, or out of "
                  "descriptors",
                  core::quoted(text_), core::duration_text(patience));
    } else {
      attempt = std::min(2 * attempt, longest_patience);
    }
  }
}

Result<> Name::serve(const PoolFiles& files) {
  if (const auto listening = os::start_listening(listener_.get()); !listening) {
    return fail_system(listening.error(), "cannot listen for joiners of " + core::quoted(text_));
  }
  return joiners_.start(listener_.get(), [this, &files] { admit_joiners(files); });
}

void Name::admit_joiners(const PoolFiles& files) {
  for (unsigned admitted = 0; admitted < joiners_per_step; ++admitted) {
    // On any failure here, the joiner connects again.
    const auto joiner = os::accept_connection(listener_.get());
    if (!joiner) return;
    (void)(is_user(joiner->get(), user_) ? send_welcome(joiner->get(), files, listener_.get())
                                         : send_refusal(joiner->get()));
  }
  joiners_.repeat();
}

void Name::take_part(const PoolFiles& files) {
  // A child that has since become another user must not hand the pool to that user.
  if (::geteuid() != user_) return;
  const auto offered = ask(longest_patience);
  if (!offered || !are_same_pool(*offered, files)) listener_.reset();
  const auto try_to_serve = [this, &files] {
    if ((listener_ || claim()) && serve(files)) return true;
    listener_.reset();
    return false;
  };
  if (try_to_serve()) return;
  (void)retry_.start(pause_between_claims, [this, try_to_serve] {
    if (try_to_serve()) retry_.stop();
  });
}

}  // namespace pinpool::pool
