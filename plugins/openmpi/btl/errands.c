#include "errands.h"

#include <assert.h>
#include <string.h>

#include "copy.h"
#include "errand_board.h"
#include "waiting.h"

enum { most_gathered_bytes = 8 << 10, widest_mapping = 2 << 20 };

/* The errands for one target, whose memory all seems mappable or all does not. */
typedef struct {
  Peer* peer;
  bool is_mappable;
  _Atomic size_t count;
  size_t length;
  Errand errands[most_errands];
  char bytes[most_gathered_bytes];
} Gathered;

static Gathered gathered;
static opal_mutex_t gathering = OPAL_MUTEX_STATIC_INIT;

/* Does the first errands of `rest` that are all puts or all gets in one call, and takes them off.
 */
static void copy_run(Batch* rest) {
  pinpool_remote_range remote[most_errands];
  const uint16_t kind = rest->errands->operation.kind;
  struct iovec local = {rest->bytes, 0};
  size_t count = 0;
  for (; count < rest->count && rest->errands[count].operation.kind == kind; ++count) {
    const Operation* operation = &rest->errands[count].operation;
    remote[count] = (pinpool_remote_range){operation->address, operation->size};
    local.iov_len += operation->size;
  }
  if (count == 1) {
    copy_together(rest->peer, kind == errand_put ? to_peer : from_peer, remote->address,
                  local.iov_base, local.iov_len);
  } else if ((kind == errand_put ? pinpool_peers_writev : pinpool_peers_readv)(
                 host.imports, &rest->peer->card.token, remote, count, &local, 1,
                 PINPOOL_COPY_AUTO) != PINPOOL_OK) {
    give_up("reach another rank's window");
  }
  rest->errands += count;
  rest->count -= count;
  rest->bytes += local.iov_len;
}

static void run_by_copies(Batch rest) {
  while (rest.count > 0) {
    const Operation* operation = &rest.errands->operation;
    if (operation->kind != errand_atomic) {
      copy_run(&rest);
      continue;
    }
    operate_atomically(rest.peer, operation->address, operation->op, rest.bytes, operation->size);
    ++rest.errands;
    --rest.count;
    rest.bytes += operation->size;
  }
  fence_for_flush();
}

/* Does puts and gets through one mapping. Returns false, with nothing done, if none covers them. */
static bool run_by_mapping(const Batch* batch) {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  for (size_t index = 0; index < batch->count; ++index) {
    const Operation* operation = &batch->errands[index].operation;
    if (operation->address < begin) begin = operation->address;
    if (operation->address + operation->size > end) end = operation->address + operation->size;
  }
  void* mapped = NULL;
  pinpool_mapping* mapping = NULL;
  if (end - begin > widest_mapping || way_to(batch->peer, begin, end - begin) != PINPOOL_WAY_POOL ||
      pinpool_peers_map(host.imports, &batch->peer->card.token, begin, end - begin,
                        PINPOOL_READ | PINPOOL_WRITE, &mapped, &mapping) != PINPOOL_OK) {
    return false;
  }
  char* bytes = batch->bytes;
  for (size_t index = 0; index < batch->count; ++index) {
    const Operation* operation = &batch->errands[index].operation;
    char* remote = (char*)mapped + (operation->address - begin);
    const bool is_put = operation->kind == errand_put;
    memcpy(is_put ? remote : bytes, is_put ? bytes : remote, operation->size);
    bytes += operation->size;
  }
  pinpool_peers_release(host.imports, mapping);
  fence_for_flush();
  return true;
}

static void complete(const Batch* batch) {
  const char* bytes = batch->bytes;
  for (const Errand* errand = batch->errands; errand < batch->errands + batch->count; ++errand) {
    if (errand->operation.kind != errand_put)
      memcpy(errand->callback.local, bytes, errand->operation.size);
    bytes += errand->operation.size;
    atomic_thread_fence(memory_order_release); /* Another thread may wait for the callback. */
    call_back(batch->peer, &errand->callback, OPAL_SUCCESS);
  }
}

/* Takes the gathered errands away before it runs them, since a callback may add others. */
static __attribute__((noinline)) int take_and_run(void) {
  Errand errands[most_errands];
  char bytes[most_gathered_bytes];
  OPAL_THREAD_LOCK(&gathering);
  const Batch batch = {gathered.peer, errands, gathered.count, bytes, gathered.length};
  const bool is_mappable = gathered.is_mappable;
  memcpy(errands, gathered.errands, batch.count * sizeof(Errand));
  memcpy(bytes, gathered.bytes, batch.length);
  gathered.length = 0;
  atomic_store_explicit(&gathered.count, 0, memory_order_relaxed);
  OPAL_THREAD_UNLOCK(&gathering);
  if (batch.count == 0) return 0;
  const bool is_done =
      is_mappable ? batch.count > 1 && run_by_mapping(&batch) : offer_errands(&batch);
  if (!is_done) run_by_copies(batch);
  complete(&batch);
  return (int)batch.count;
}

int run_errands(void) { return OPAL_LIKELY(gathered.count == 0) ? 0 : take_and_run(); }

static bool has_room(const Peer* peer, bool is_mappable, size_t size) {
  return gathered.count == 0 ||
         (gathered.peer == peer && gathered.is_mappable == is_mappable &&
          gathered.count < most_errands && gathered.length + size <= most_gathered_bytes);
}

/* Inlined, since a strided operation comes here for each of its blocks. The header's declaration
 * makes this an external definition, which may use the file's variables; Clang does not see that.
 */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wstatic-in-inline"
#endif
__attribute__((always_inline)) inline void add_errand(Peer* peer, bool is_mappable, Errand errand,
                                                      const void* bytes) {
  OPAL_THREAD_LOCK(&gathering);
  while (!has_room(peer, is_mappable, errand.operation.size)) {
    OPAL_THREAD_UNLOCK(&gathering);
    run_errands();
    OPAL_THREAD_LOCK(&gathering);
  }
  const size_t count = gathered.count;
  gathered.peer = peer;
  gathered.is_mappable = is_mappable;
  gathered.errands[count] = errand;
  /* GCC would turn a memcpy of so few bytes into `rep movsq`, which is slow to start. */
  if (bytes != NULL) memmove(gathered.bytes + gathered.length, bytes, errand.operation.size);
  gathered.length += errand.operation.size;
  atomic_store_explicit(&gathered.count, count + 1, memory_order_relaxed);
  OPAL_THREAD_UNLOCK(&gathering);
}

void run_long_errand(Peer* peer, const Errand* errand) {
  enum { by_offer, by_copy };
  const Batch batch = {peer, errand, 1, errand->callback.local, errand->operation.size};
  unsigned size_class = 0;
  while (batch.length > (size_t)longest_gathered << (size_class + 1)) ++size_class;
  static_assert(longest_errand <= longest_gathered << errand_size_classes, "each size has a class");
  Trial* trial = &peer->errand_trials[errand->operation.kind == errand_put][size_class];
  const Turn turn = take_turn(trial);
  const int64_t start = turn.is_timed ? now_ns() : 0;
  if (turn.way == by_copy || !offer_errands(&batch)) run_by_copies(batch);
  /* Sizes differ within a class, so the cost is the time for 64 KiB. */
  if (turn.is_timed) note_cost(trial, turn, ((uint64_t)(now_ns() - start) << 16) / batch.length);
  atomic_thread_fence(memory_order_release);
  call_back(peer, &errand->callback, OPAL_SUCCESS);
}
