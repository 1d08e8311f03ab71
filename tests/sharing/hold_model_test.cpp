#include <deque>
#include <map>
#include <random>

#include "support/crashes.hpp"

namespace test {
namespace {

/// Counts each shared block's holds of every kind, and expects the pool to agree.
class HoldModel {
 public:
  explicit HoldModel(unsigned seed) : random_(seed) {}

  void step() {
    Pool& member = members_.at(random_() % members_.size());
    const auto choice = random_() % 16;
    if (holds_.empty() || choice == 0) return keep(share_sealed(member, 8U << random_() % 14));
    const Hold& hold = holds_[random_() % holds_.size()];
    if (choice < 3) return keep(member.hold(hold.reference()).value());
    if (choice < 5) return issue(member, hold);
    if (choice < 7) return redeem(member);
    if (choice < 9) return send(hold);
    if (choice < 10) return receive();
    if (choice < 12) return change_root(member, choice == 10 ? &hold : nullptr);
    --count_of(hold.reference());
    holds_.erase(holds_.begin() + (&hold - holds_.data()));
  }

  void verify() {
    ASSERT_OK(members_[0].check());
    for (const auto& [generation, entry] : counts_) {
      const auto hold = members_[0].hold(entry.first);
      ASSERT_TRUE(hold.has_value() == (entry.second != 0));
      ASSERT_TRUE(!hold || is_sealed(hold->data()));
    }
  }

 private:
  int& count_of(Reference block) {
    return counts_.try_emplace(block.generation, block, 0).first->second.second;
  }

  void keep(Hold hold) {
    ++count_of(hold.reference());
    holds_.push_back(std::move(hold));
  }

  void issue(Pool& member, const Hold& hold) {
    tickets_.push_back(member.issue_ticket(hold).value());
    ++count_of(hold.reference());
  }

  void redeem(Pool& member) {
    if (tickets_.empty()) return;
    std::swap(tickets_[random_() % tickets_.size()], tickets_.back());
    holds_.push_back(member.redeem(tickets_.back()).value());
    ASSERT_TRUE(!member.redeem(tickets_.back()));
    tickets_.pop_back();
  }

  void send(const Hold& hold) {
    sender_.send(hold).value();
    ++count_of(queued_.emplace_back(hold.reference()));
    if (queued_.size() <= sender_.capacity()) return;
    --count_of(queued_.front());
    queued_.pop_front();
  }

  void receive() {
    if (queued_.empty()) return;
    holds_.push_back(std::move(receiver_.receive(0s).value().hold()));
    ASSERT_TRUE(holds_.back().reference() == queued_.front());
    queued_.pop_front();
  }

  /// With no hold, removes the root.
  void change_root(Pool& member, const Hold* hold) {
    const std::string name = std::to_string(random_() % 4);
    const auto old = roots_.extract(name);
    if (old) --count_of(old.mapped());
    if (hold == nullptr) {
      ASSERT_TRUE(member.remove_root(name).has_value() == !old.empty());
    } else {
      member.replace_root(name, *hold).value();
      ++count_of(roots_[name] = hold->reference());
    }
  }

  std::mt19937 random_;
  Pool pool_ = Pool::create({.size = 256_KiB, .max_size = 64_MiB}).value();
  std::array<Pool, 3> members_{join(pool_), join(pool_), join(pool_)};
  Sender sender_ = pool_.sender("c", {.capacity = 4, .when_full = WhenFull::drop_oldest}).value();
  Receiver receiver_ = members_[1].receiver("c").value();
  std::vector<Hold> holds_;
  std::vector<Ticket> tickets_;
  std::deque<Reference> queued_;
  std::map<std::string, Reference> roots_;
  std::map<std::uint64_t, std::pair<Reference, int>> counts_;
};

TEST(HoldModel, ABlockLivesExactlyAsLongAsSomethingHoldsIt) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    HoldModel model(seed);
    for (int step = 0; step < 400 && !HasFailure(); ++step) {
      model.step();
      model.verify();
    }
  }
}

}  // namespace
}  // namespace test
