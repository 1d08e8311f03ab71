/* Chooses the faster of two ways to do a recurring job, by timing both now and then. Whether a
 * system call or two copies are faster depends on the processor, on the kernel's mitigations, and
 * on which cores the two ranks have at the moment. */
#ifndef PINPOOL_BTL_TRIAL_H
#define PINPOOL_BTL_TRIAL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A period begins with a few timed turns of way 0, and then of way 1. They come in a row, since the
 * first of them finds the bytes in the other processor's cache. */
enum { timed_turns = 3, turns_per_period = 512 };

/* Zeros are a new trial. A race between threads can only mistake the faster way. */
typedef struct {
  _Atomic uint32_t turn;
  _Atomic uint32_t least_cost[2];
} Trial;

typedef struct {
  unsigned way;
  bool is_timed;
} Turn;

static inline Turn take_turn(Trial* trial) {
  const uint32_t turn = atomic_load_explicit(&trial->turn, memory_order_relaxed);
  atomic_store_explicit(&trial->turn, (turn + 1) % turns_per_period, memory_order_relaxed);
  if (turn >= 2 * timed_turns) return (Turn){trial->least_cost[1] < trial->least_cost[0], false};
  if (turn % timed_turns == 0) trial->least_cost[turn / timed_turns] = UINT32_MAX;
  return (Turn){turn / timed_turns, true};
}

static inline void note_cost(Trial* trial, Turn turn, uint64_t cost) {
  if (cost < trial->least_cost[turn.way]) trial->least_cost[turn.way] = (uint32_t)cost;
}

#endif
