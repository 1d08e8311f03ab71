#ifndef KV_CACHE_REQUIRE_H
#define KV_CACHE_REQUIRE_H

#include <pinpool/pinpool.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "%s\n", complaint);
  exit(1);
}

static inline void require_ok(pinpool_status status) {
  if (status != PINPOOL_OK) require(false, pinpool_last_error());
}

#endif
