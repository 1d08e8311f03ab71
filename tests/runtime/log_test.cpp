#include <gmock/gmock.h>
#include <pinpool/pinpool.h>

#include "support/crashes.hpp"

namespace test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A pool with an awkward name sees a member die, and reclaims it.
void have_an_eventful_life() {
  Pool pool = Pool::create({.name = unique_name() + "\n\x1b[2J%s", .size = 1_MiB}).value();
  dead_member(pool, [&] { allocate(pool, 100); });
  pool.reclaim().value();
}

std::string printed_with(const char* level) {
  testing::internal::CaptureStderr();
  EXPECT_TRUE(Child([&] {
                level != nullptr ? ::setenv("PINPOOL_LOG", level, 1) : ::unsetenv("PINPOOL_LOG");
                set_log_callback(LogLevel::off, nullptr);
                have_an_eventful_life();
              }).succeeds());
  return testing::internal::GetCapturedStderr();
}

TEST(Log, IsSilentUnlessTheVariableAsks) {
  EXPECT_EQ(printed_with(nullptr), "");
  EXPECT_EQ(printed_with("off"), "");
  EXPECT_EQ(printed_with("\"\"\r"), "");
  EXPECT_THAT(printed_with("\"info\"\r"), HasSubstr("freed 1 blocks"));
  const std::string warnings = printed_with(" Warning ");
  EXPECT_THAT(warnings,
              ContainsRegex("^pinpool\\[[0-9]+\\] warning: member [0-9]+ of pool .* died"));
  EXPECT_THAT(warnings, HasSubstr("\\n\\x1b[2J%s\""));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_THAT(printed_with("info"), HasSubstr("freed 1 blocks"));
  EXPECT_THAT(printed_with("info"), Not(HasSubstr("debug")));
  EXPECT_THAT(printed_with("debug"), HasSubstr("debug: a pool grew"));
  EXPECT_THAT(printed_with("loud"), HasSubstr("PINPOOL_LOG is \"loud\"; expected"));
}

TEST(Log, GoesToTheCallbackUpToItsLevel) {
  std::vector<std::pair<int, std::string>> lines;
  const pinpool_log_fn keep = [](void* context, int level, const char* line) {
    static_cast<decltype(lines)*>(context)->emplace_back(level, line);
  };
  pinpool_set_log_callback(PINPOOL_LOG_WARNING, keep, &lines);
  have_an_eventful_life();
  EXPECT_THAT(lines, testing::ElementsAre(testing::Pair(PINPOOL_LOG_WARNING, HasSubstr("died"))));
  pinpool_set_log_callback(PINPOOL_LOG_INFO, keep, &lines);
  have_an_eventful_life();
  pinpool_set_log_callback(PINPOOL_LOG_INFO, nullptr, nullptr);
  for (const char* event : {"joined", "reclaimed", "left"}) {
    EXPECT_THAT(lines, testing::Contains(testing::Pair(PINPOOL_LOG_INFO, HasSubstr(event))));
  }
  lines.clear();
  have_an_eventful_life();
  EXPECT_TRUE(lines.empty());
}

}  // namespace
}  // namespace test
