/* An offer has all its Operations first, so that the target can fetch ahead, and then the batch's
 * bytes. */
#include "errand_board.h"

#include <string.h>

#include "waiting.h"

/* The board's states. An origin takes it from free through filling to offered; the target goes on
 * through claimed to done; the origin then frees it. An origin that loses patience turns offered
 * into away, so that no other waits until the target polls again and frees the board. */
enum { board_free, board_filling, board_offered, board_claimed, board_done, board_away };
enum { patience_ns = 1500 };

/* Beyond 2 KiB glibc's memcpy uses `rep movsb`. On AMD's processors that takes three times as long
 * if the two ends are aligned differently, and one is in another core's cache. GCC would
 * inline the same instruction for a step, but not for memmove. */
static void copy_bytes(void* to, const void* from, size_t size) {
  enum { step = 2 << 10 };
  for (size_t done = 0; done < size; done += step)
    memmove((char*)to + done, (const char*)from + done, size - done < step ? size - done : step);
}

/* Where an offer's bytes begin. In a block that is at a cache line, as users' buffers often are. */
static size_t start_of_bytes(size_t count, bool is_in_block) {
  const size_t end = count * sizeof(Operation);
  return is_in_block ? (end + line_size - 1) / line_size * line_size : end;
}

int serve_errands(void) {
  ErrandBoard* board = &host.self.mailbox->errands;
  uint32_t state = atomic_load_explicit(&board->state, memory_order_relaxed);
  if (OPAL_LIKELY(state != board_offered)) {
    if (state == board_away) atomic_compare_exchange_strong(&board->state, &state, board_free);
    return 0;
  }
  if (!atomic_compare_exchange_strong(&board->state, &state, board_claimed)) return 0;
  Operation* operation = board->is_in_block ? block_at(board->block) : board->bytes;
  char* bytes = (char*)operation + start_of_bytes(board->count, board->is_in_block);
  for (const Operation* end = operation + board->count; operation < end;
       bytes += operation++->size) {
    if (operation->kind == errand_put) {
      copy_bytes(own_bytes(operation->address), bytes, operation->size);
    } else if (operation->kind == errand_get) {
      copy_bytes(bytes, own_bytes(operation->address), operation->size);
    } else {
      operate_atomically(&host.self, operation->address, operation->op, bytes, operation->size);
    }
  }
  atomic_store_explicit(&board->state, board_done, memory_order_release);
  return 1;
}

/* Waits until the target has done the offered errands, or returns false if it does not claim them
 * in time. Serves errands meanwhile, since the target may be waiting for this rank in the same way.
 */
static bool wait_for_target(ErrandBoard* board) {
  const int64_t end = now_ns() + patience_ns;
  for (unsigned turns = 0;; spin(&turns)) {
    uint32_t state = board->state;
    if (state == board_done) return true;
    if (state == board_offered && turns % 64 == 63 && now_ns() > end &&
        atomic_compare_exchange_strong(&board->state, &state, board_away)) {
      return false;
    }
    serve_errands();
  }
}

static bool has_other_than(const Batch* batch, ErrandKind kind) {
  for (size_t index = 0; index < batch->count; ++index) {
    if (batch->errands[index].operation.kind != kind) return true;
  }
  return false;
}

static void write_errands(const Batch* batch, void* offer, bool is_in_block) {
  for (size_t index = 0; index < batch->count; ++index)
    ((Operation*)offer)[index] = batch->errands[index].operation;
  if (has_other_than(batch, errand_get))
    copy_bytes((char*)offer + start_of_bytes(batch->count, is_in_block), batch->bytes,
               batch->length);
}

static void read_results(const Batch* batch, const void* offer, bool is_in_block) {
  if (has_other_than(batch, errand_put))
    copy_bytes(batch->bytes, (const char*)offer + start_of_bytes(batch->count, is_in_block),
               batch->length);
}

/* Offers the batch in `block`, or on the board itself if that is NULL. */
static bool post(const Batch* batch, void* block) {
  ErrandBoard* board = &batch->peer->mailbox->errands;
  uint32_t state = board_free;
  if (!atomic_compare_exchange_strong(&board->state, &state, board_filling)) return false;
  if (block != NULL) {
    board->block = offset_of(block);
  } else {
    write_errands(batch, board->bytes, false);
  }
  board->is_in_block = block != NULL;
  board->count = (uint16_t)batch->count;
  atomic_store_explicit(&board->state, board_offered, memory_order_release);
  if (!wait_for_target(board)) return false;
  read_results(batch, block != NULL ? block : board->bytes, block != NULL);
  atomic_store_explicit(&board->state, board_free, memory_order_release);
  return true;
}

bool offer_errands(const Batch* batch) {
  if (start_of_bytes(batch->count, false) + batch->length <=
      sizeof batch->peer->mailbox->errands.bytes)
    return post(batch, NULL);
  void* block =
      pinpool_alloc(host.pool, start_of_bytes(batch->count, true) + batch->length, line_size);
  if (block == NULL) return false;
  write_errands(batch, block, true);
  const bool is_done = post(batch, block);
  (void)pinpool_free(host.pool, block);
  return is_done;
}
