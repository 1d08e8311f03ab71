#pragma once

#include <gmock/gmock.h>
#include <pinpool/pinpool.h>

#include "support/pools.hpp"

#define EXPECT_C_OK(call) EXPECT_EQ(call, PINPOOL_OK) << pinpool_last_error()
#define EXPECT_C_FAILS(call, status, cause) \
  EXPECT_EQ(call, status);                  \
  EXPECT_EQ(pinpool_last_status(), status); \
  EXPECT_THAT(pinpool_last_error(), testing::HasSubstr(cause))

namespace test {

/// Two members of one pool.
class CInterface : public testing::Test {
 protected:
  CInterface() {
    EXPECT_C_OK(pinpool_pool_create("shared", ("size=4MiB,name=" + name).c_str(), &pool));
    EXPECT_C_OK(pinpool_pool_open(name.c_str(), nullptr, &other));
  }
  ~CInterface() override {
    pinpool_pool_close(other);
    pinpool_pool_close(pool);
  }

  std::uint64_t counter(const char* which) {
    std::uint64_t value = 0;
    EXPECT_C_OK(pinpool_pool_counter(pool, which, &value));
    return value;
  }

  std::string name = unique_name();
  pinpool_pool* pool = nullptr;
  pinpool_pool* other = nullptr;
};

}  // namespace test
