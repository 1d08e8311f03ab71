#include "membership.hpp"

#include <algorithm>
#include <list>

namespace pinpool::python {
namespace {

struct Stay {
  std::unique_ptr<Membership> membership;
  std::weak_ptr<Membership> users;
};

/// Never destroyed, since daemon threads may be in a pool while the program exits.
std::list<Stay>& stays() {
  static auto& all = *new std::list<Stay>;
  return all;
}

/// If the last member left, the pool would take with it what has been pickled and not yet read.
bool is_needed(Membership& membership) {
  if (membership.blocks_in_streams != 0) return true;
  if (membership.is_closed) return false;
  const auto tickets = membership.pool.tickets();
  return tickets && !tickets->empty();
}

SharedMembership use(Stay& stay) {
  SharedMembership users = stay.users.lock();
  if (users) return users;
  users = SharedMembership(stay.membership.get(), [](Membership*) { Membership::end_lingering(); });
  stay.users = users;
  return users;
}

}  // namespace

SharedMembership Membership::make(Pool pool, std::string name) {
  // NOLINTNEXTLINE(modernize-make-unique): that cannot make an aggregate on Clang before 16.
  std::unique_ptr<Membership> membership(new Membership{std::move(pool), std::move(name), {}});
  return use(stays().emplace_front(Stay{std::move(membership), {}}));
}

SharedMembership Membership::find(const std::string& name) {
  const auto found = std::ranges::find_if(
      stays(), [&](const Stay& stay) { return stay.membership->name == name; });
  return found != stays().end() ? use(*found) : nullptr;
}

void Membership::end_lingering() {
  stays().remove_if(
      [](const Stay& stay) { return stay.users.expired() && !is_needed(*stay.membership); });
}

}  // namespace pinpool::python
