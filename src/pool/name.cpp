#include "pool/name.hpp"

#include "core/countdown.hpp"
#include "core/error.hpp"
#include "os/thread.hpp"
#include "os/unix_socket.hpp"
#include "pool/handshake.hpp"
#include "pool/socket_path.hpp"
#include "process/log.hpp"

namespace pinpool::pool {
namespace {

using namespace std::chrono_literals;
using core::fail;
using core::fail_system;

constexpr Timeout first_patience = 50ms;
constexpr Timeout longest_patience = 400ms;
constexpr Timeout pause_between_looks = 2ms;
constexpr Timeout pause_between_claims = 100ms;
constexpr Timeout rest_when_undecided = 100ms;
constexpr unsigned joiners_per_step = 16;

std::string abstract_address(uid_t user, std::string name) {
  // Keeps /proc/net/unix at one line per socket. No such name has a slash of its own.
  std::ranges::replace(name, '\n', '/');
  return core::format("pinpool/{}/{}", user, name);
}

bool are_same_pool(const PoolFiles& one, const PoolFiles& other) {
  const auto first = os::inspect_memory_file(one.bookkeeping.get());
  const auto second = os::inspect_memory_file(other.bookkeeping.get());
  return first && second && first->inode == second->inode;
}

}  // namespace

Name::Name(std::string_view text, Purpose purpose)
    : text_(text), purpose_(purpose), user_(::geteuid()) {}

Name::~Name() {
  // All at once, since they start each other.
  const process::StateLock lock;
  joiners_.stop();
  retry_.stop();
  rest_.stop();
  succession_.end();
  // A fork between here and the members' destructors must not start it again.
  succession_.disable();
}

Result<> Name::try_to_claim() {
  const process::StateLock lock;
  if (is_path(text_)) {
    auto claimed = claim_path(text_, directory_);
    PINPOOL_TRY(claimed);
    directory_ = claimed->directory;
    listener_.reset(std::move(claimed->socket));
  } else {
    auto socket = os::bind_socket(abstract_address(user_, text_));
    if (!socket && socket.error() == EADDRINUSE) {
      return fail(Status::already_exists,
                  "a pool named {} exists already; open it, or choose another name",
                  core::quoted(text_));
    }
    if (!socket) return fail_system(socket.error(), "cannot take the name " + core::quoted(text_));
    listener_.reset(std::move(*socket));
  }
  is_claimant_ = true;
  return {};
}

Result<> Name::claim(Timeout patience) {
  for (const core::Countdown deadline(patience);; os::sleep_for(pause_between_looks)) {
    if (auto claimed = try_to_claim(); claimed.status() != Status::busy) return claimed;
    if (deadline.passed()) {
      return fail(Status::timed_out,
                  "cannot create pool {}: another process has kept its directory locked for {}; it "
                  "may be stopped (see `lslocks`)",
                  core::quoted(text_), core::duration_text(patience));
    }
  }
}

Result<os::Descriptor> Name::connect() const {
  const os::Marked marked = purpose_ == Purpose::look ? os::Marked::yes : os::Marked::no;
  if (is_path(text_)) return connect_to_path(text_, marked);
  auto socket = os::connect_socket(abstract_address(user_, text_), marked);
  if (socket) return std::move(*socket);
  if (socket.error() == ECONNREFUSED) {
    return fail(Status::not_found,
                "user {} has no pool named {} (across users or network namespaces, use a path)",
                user_, core::quoted(text_));
  }
  if (socket.error() == EAGAIN) return core::fail_literal(Status::timed_out, "");
  return fail_system(socket.error(), "cannot reach pool " + core::quoted(text_));
}

Result<PoolFiles> Name::ask(const Allowed* trusted, Timeout patience) {
  // Uninherited, since the listener lies in its queue.
  const auto owner = std::make_unique<process::UninheritedDescriptor>();
  process::UninheritedDescriptor& connection = *owner;
  {
    const process::StateLock lock;
    auto socket = connect();
    PINPOOL_TRY(socket);
    connection.reset(std::move(*socket));
  }
  if (trusted != nullptr) {
    const auto claimant = os::peer_credentials(connection.get());
    if (!claimant) return fail_system(claimant.error(), "cannot ask who made the pool");
    PINPOOL_TRY(check_trust(*claimant, *trusted, "pool " + core::quoted(text_) + " was made by"));
  }
  const core::Countdown deadline(patience);
  while (!os::wait_readable(connection.get(), deadline.next_sleep())) {
    if (deadline.passed()) return core::fail_literal(Status::timed_out, "");
  }
  const process::StateLock lock;
  auto welcome = read_welcome(connection.get());
  PINPOOL_TRY(welcome);
  listener_.reset(std::move(welcome->listener));
  is_claimant_ = false;
  return std::move(welcome->files);
}

Result<PoolFiles> Name::fetch(const Allowed& trusted, Timeout patience) {
  const core::Countdown handshake(patience);
  std::optional<Error> refusal;
  for (Timeout attempt = first_patience;; os::sleep_for(pause_between_looks)) {
    auto files = ask(&trusted, attempt);
    const Status status = files.status();
    if (status == Status::busy) {
      refusal.emplace(Status::permission_denied, std::string(files.error().message()));
    }
    if (status != Status::timed_out && status != Status::peer_gone && status != Status::busy) {
      return files;
    }
    attempt = std::min(2 * attempt, longest_patience);
    if (!handshake.passed()) continue;
    if (refusal) return core::Failure(*refusal);
    return fail(Status::timed_out,
                "no member of pool {} answered within {}; they may all be stopped, or out of "
                "descriptors",
                core::quoted(text_),
                core::CallLimit::has_passed() ? "the timeout" : core::duration_text(patience));
  }
}

void Name::follow(const Settings& settings) {
  allowed_ = settings.allowed;
  directory_ = settings.directory;
}

Result<> Name::serve(const PoolFiles& files) {
  const process::StateLock lock;
  files_ = &files;
  succession_.enable();
  // Joiners see the credentials of whoever listened last, so the other members must not.
  if (is_claimant_) {
    if (const auto listening = os::start_listening(listener_.get()); !listening) {
      return fail_system(listening.error(), "cannot listen for joiners of " + core::quoted(text_));
    }
  }
  return watch_for_joiners(files);
}

Result<> Name::watch_for_joiners(const PoolFiles& files) {
  return joiners_.start(*listener_, [this, &files] { admit_joiners(files); });
}

void Name::admit_joiners(const PoolFiles& files) {
  bool judged_all = true;
  unsigned answered = 0;
  for (; answered < joiners_per_step; ++answered) {
    // On any failure here, the joiner connects again.
    const auto joiner = os::accept_connection(listener_.get());
    if (!joiner) break;
    if (!answer(joiner->get(), files)) judged_all = false;
  }
  const auto resume = [this, &files] {
    if (watch_for_joiners(files)) rest_.stop();
  };
  // Steps aside, or it might get each of that joiner's attempts before a member who can judge.
  if (!judged_all && rest_.start(rest_when_undecided, resume)) {
    joiners_.stop();
  } else if (answered == joiners_per_step) {
    joiners_.repeat();
  }
}

bool Name::answer(int joiner, const PoolFiles& files) const {
  const auto who = os::peer_credentials(joiner);
  const auto pool = os::inspect_memory_file(files.bookkeeping.get());
  if (!who || !pool) return false;
  const auto verdict = judge(*who, pool->owner, allowed_);
  if (!verdict) return false;
  if (*verdict == Verdict::admitted) {
    (void)send_welcome(joiner, files, os::peer_is_marked(joiner) ? -1 : listener_.get());
    return true;
  }
  process::log(LogLevel::warning, "pool {} refuses user {}: {}", core::quoted(text_), who->user,
               explain(*verdict));
  (void)send_refusal(joiner, *verdict);
  return *verdict != Verdict::undecided;
}

bool Name::may_take_part(const PoolFiles& files) const {
  const auto pool = os::inspect_memory_file(files.bookkeeping.get());
  if (!pool) return false;
  // An abstract name is its user's alone.
  if (!is_path(text_)) return ::geteuid() == user_ && pool->owner == user_;
  // A child may have become a user whom the pool would refuse.
  const auto verdict = judge_self(pool->owner, allowed_);
  return verdict == Verdict::admitted || verdict == Verdict::undecided;
}

void Name::succeed(os::Descriptor listener) {
  if (!may_take_part(*files_)) return;
  listener_.reset(std::move(listener));
  is_claimant_ = false;
  keep_alive(*files_);
}

void Name::take_part(const PoolFiles& files) {
  {
    const process::StateLock lock;
    // A child of fork may have taken over already, or be trying to.
    if (listener_) return;
    retry_.stop();
    files_ = &files;
    succession_.enable();
    if (os::Descriptor listener = succession_.end()) return succeed(std::move(listener));
  }
  if (!may_take_part(files)) return;
  const auto offered = ask(nullptr, longest_patience);
  if (!offered || !are_same_pool(*offered, files)) listener_.reset();
  keep_alive(files);
}

void Name::keep_alive(const PoolFiles& files) {
  const auto settle = [this, &files] {
    const Result<> held = listener_ ? Result<>() : try_to_claim();
    if (held && serve(files)) return true;
    listener_.reset();
    if (held.status() != Status::not_found) return false;
    process::log(LogLevel::info, "this member does not keep the name {} alive: {}",
                 core::quoted(text_), held.error().message());
    return true;
  };
  if (settle()) return;
  (void)retry_.start(pause_between_claims, [this, settle] {
    if (settle()) retry_.stop();
  });
}

}  // namespace pinpool::pool
