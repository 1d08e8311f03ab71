#include <sched.h>
#include <sys/stat.h>

#include <fstream>
#include <list>

#include "os/descriptor.hpp"
#include "pool/opening/opening.hpp"
#include "support/containers.hpp"

namespace test {
namespace {

constexpr gid_t team = 54400;

OpenOptions trusting(uid_t user) { return {.allow_users = std::vector{user}}; }

class Admission : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS_ROOT(); }

  /// Starts a process that keeps what `open` gives until it is killed.
  Child& start_member(const std::function<Result<Pool>()>& open) {
    const Flag joined;
    Child& member = members_.emplace_back([&] {
      const Pool pool = open().value();
      joined.raise();
      sleep_for_ever();
    });
    joined.await();
    return member;
  }

  Child& start_alices_pool(const std::string& options) {
    return start_member([&] {
      become_ordinary(alice, {team});
      ::umask(077);
      return Pool::create(PoolOptions::parse("size=1M,name=" + path + "," + options).value());
    });
  }

  /// Alice joins from a user namespace in which she is root, and Carol has Bob's number.
  Child& start_member_with_other_ids() {
    const Flag entered;
    const Flag mapped;
    const Flag joined;
    Child& member = members_.emplace_back([&] {
      become_ordinary(alice);
      require(::unshare(CLONE_NEWUSER), "unshare");
      entered.raise();
      mapped.await();
      const auto raise = [](void* flag, LogLevel, const char*) {
        static_cast<Flag*>(flag)->raise();
      };
      set_log_callback(LogLevel::warning, raise, &refused_with_other_ids);
      const Pool pool = Pool::open(path).value();
      joined.raise();
      sleep_for_ever();
    });
    entered.await();
    std::ofstream("/proc/" + std::to_string(member.pid()) + "/uid_map")
        << "0 " << alice << " 1\n"
        << bob << " " << carol << " 1\n";
    mapped.raise();
    joined.await();
    return member;
  }

  Flag refused_with_other_ids;
  Volume volume;
  std::string path = volume.socket();

 private:
  std::list<Child> members_;
};

TEST_F(Admission, BothEndsMustAgree) {
  start_alices_pool("allow_users=54322");
  as_user(bob, {}, [&] {
    EXPECT_OK(Pool::open(path, trusting(alice)));
    EXPECT_OK(pool::fetch_files(path, trusting(alice)));
    EXPECT_FAILS(Pool::open(path), permission_denied, "made by user 54321, and this is user 54322");
    EXPECT_FAILS(pool::fetch_files(path, trusting(carol)), permission_denied, "allow_users");
  });
  as_user(carol, {team}, [&] {
    EXPECT_FAILS(Pool::open(path, trusting(alice)), permission_denied,
                 "refuses user 54323: the creator must name that user in allow_users");
  });
  EXPECT_FAILS(Pool::open(path, trusting(alice)), permission_denied, "refuses user 0");
}

TEST_F(Admission, TheRefusingMemberLogs) {
  const CapturedLog log;
  const Pool pool = Pool::create({.name = path, .size = 1_MiB}).value();
  as_user(bob, {}, [&] { EXPECT_FAILS(Pool::open(path, trusting(0)), permission_denied, ""); });
  EXPECT_TRUE(log.has("pool \"" + path + "\" refuses user 54322: the creator must"));
}

TEST_F(Admission, PrimaryAndSupplementaryGroupsCount) {
  start_alices_pool("allow_groups=54400:54323");
  const OpenOptions trusting_team{.allow_groups = std::vector{team}};
  std::vector<gid_t> many(500, 7);
  many.push_back(team);
  as_user(bob, many, [&] { EXPECT_OK(Pool::open(path, trusting_team)); });
  as_user(carol, {}, [&] {
    EXPECT_OK(Pool::open(path, {.allow_groups = std::vector{alice}}));
    EXPECT_FAILS(Pool::open(path, {.allow_groups = std::vector{carol}}), permission_denied,
                 "made by user 54321");
  });
  as_user(bob, {7}, [&] {
    EXPECT_FAILS(Pool::open(path, trusting_team), permission_denied, "refuses user 54322");
  });
}

TEST_F(Admission, AnotherUsersMemberDoesEverythingOnceTheCreatorIsGone) {
  Child& creator = start_alices_pool("allow_users=54322,max_size=4M");
  const Flag joined;
  const Flag orphaned;
  const Flag served;
  Child member([&] {
    become_ordinary(bob);
    Pool pool = Pool::open_or_create({.name = path, .allow_users = std::vector{alice}}).value();
    auto receiver = pool.receiver("c", {.wait_for_peers = true}).value();
    joined.raise();
    orphaned.await();
    Child forked([&] {
      allocate(pool, 2_MiB);
      die();
    });
    EXPECT_TRUE(forked.was_killed());
    EXPECT_EQ(pool.reclaim()->bytes, 2_MiB);
    EXPECT_OK(join(pool).trim());
    EXPECT_TRUE(has_stamp(receiver.receive(60s).value().block().bytes(), 4));
    served.await();
  });
  joined.await();
  creator.kill();
  orphaned.raise();
  as_user(carol, {}, [&] {
    EXPECT_FAILS(Pool::open(path, trusting(alice)), permission_denied, "refuses user 54323");
  });
  as_user(bob, {}, [&] { EXPECT_OK(Pool::open(path, trusting(alice))); });
  as_user(alice, {}, [&] {
    Pool pool = Pool::open(path).value();
    Block block = pool.allocate(5000).value();
    stamp(block.bytes(), 4);
    EXPECT_OK(pool.sender("c")->send(std::move(block)));
  });
  served.raise();
  EXPECT_TRUE(member.succeeds());
}

TEST_F(Admission, ADescriptorIsCheckedAtBothEndsToo) {
  const std::string name = unique_name();
  Pool pool = Pool::create({.name = name, .size = 1_MiB, .allow_users = std::vector{bob}}).value();
  const os::Descriptor exported(pool.export_descriptor().value());
  const int descriptor = exported.get();
  as_user(bob, {}, [&] {
    EXPECT_FAILS(Pool::open_descriptor(descriptor), permission_denied, "belongs to user 0");
    EXPECT_OK(Pool::open_descriptor(descriptor, {.allow_groups = std::vector{::gid_t{0}}}));
    const Pool member = Pool::open_descriptor(descriptor, trusting(0)).value();
    // The pool does not take that name from Bob.
    EXPECT_OK(Pool::create({.name = name, .size = 1_MiB}));
  });
  as_user(carol, {}, [&] {
    EXPECT_FAILS(Pool::open_descriptor(descriptor, trusting(0)), permission_denied,
                 "refuses user 54323");
  });
}

TEST_F(Admission, AChildThatBecameAStrangerDoesNotTakeTheName) {
  std::optional<Pool> pool = Pool::create({.name = path, .size = 1_MiB}).value();
  start_member([&] {
    become_ordinary(bob);
    pool->allocate(1).value();
    return std::move(*pool);
  });
  pool.reset();
  EXPECT_FAILS(Pool::open(path, {.timeout = 250ms}), not_found, "nobody listens");
}

TEST_F(Admission, AStickyDirectoryKeepsAnotherUsersStaleSocket) {
  leave_stale_socket(path);
  require(::chmod(volume.path().c_str(), 01777), "chmod");
  as_user(bob, {}, [&] {
    EXPECT_FAILS(Pool::create({.name = path}), permission_denied, "user 54321's stale socket");
  });
}

TEST_F(Admission, AMemberInAnotherUserNamespaceLeavesTheListsToOthers) {
  SKIP_UNLESS_NAMESPACES(0);
  Child& creator = start_alices_pool("allow_users=54322");
  for (int count = 0; count < 3; ++count) start_member_with_other_ids();
  creator.stop();
  Child joiner([&] {
    become_ordinary(bob);
    EXPECT_OK(Pool::open(path, {.stall_timeout = 60s, .allow_users = std::vector{alice}}));
  });
  refused_with_other_ids.await();
  creator.resume();
  EXPECT_TRUE(joiner.succeeds());
  as_user(bob, {}, [&] {
    for (int count = 0; count < 20; ++count) EXPECT_OK(Pool::open(path, trusting(alice)));
  });
  creator.kill();
  as_user(alice, {}, [&] { EXPECT_OK(Pool::open(path)); });
  for (const uid_t user : {bob, carol}) {
    as_user(user, {}, [&] {
      EXPECT_FAILS(Pool::open(path, {.stall_timeout = 1s, .allow_users = std::vector{alice}}),
                   permission_denied, "keep a member in the creator's");
    });
  }
}

TEST_F(Admission, ListingTheOverflowIdAdmitsNoUnmappedUser) {
  SKIP_UNLESS_NAMESPACES(0);
  start_member([&] {
    become_ordinary(alice);
    enter_namespaces(0);
    return Pool::create(
        PoolOptions::parse("size=1M,allow_users=65534,allow_groups=65534,name=" + path).value());
  });
  as_user(bob, {}, [&] {
    EXPECT_FAILS(Pool::open(path, trusting(alice)), permission_denied, "does not map that user");
  });
}

}  // namespace
}  // namespace test
