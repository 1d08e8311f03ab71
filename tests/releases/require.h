#ifndef RELEASES_REQUIRE_H
#define RELEASES_REQUIRE_H

#include <pinpool/pinpool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int holds, const char* condition) {
  if (holds) return;
  (void)fprintf(stderr, "not so: %s\nthe last error: %s\n", condition, pinpool_last_error());
  abort();
}

#define REQUIRE(condition) require(condition, #condition)

#endif
