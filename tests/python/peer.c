/* usage: python_peer POOL
 * Sends arrays on "from-c", and then answers each int32 array on "to-c" with its sum. */
#include <pinpool/pinpool.h>

#include <stdio.h>
#include <stdlib.h>

static void require(pinpool_status status) {
  if (status == PINPOOL_OK) return;
  (void)fprintf(stderr, "%s\n", pinpool_last_error());
  exit(1);
}

/* A plain block that has the floats from 0 to 11. */
static void send_floats(pinpool_pool* pool, pinpool_sender* sender, pinpool_array array) {
  enum { count = 12 };
  float* floats = pinpool_alloc(pool, count * sizeof *floats, 0);
  if (floats == NULL) require(pinpool_last_status());
  for (int index = 0; index < count; ++index) floats[index] = (float)index;
  unsigned char bytes[PINPOOL_MAX_INLINE_BYTES];
  size_t size = 0;
  array.type = PINPOOL_FLOAT32;
  require(pinpool_array_encode(&array, bytes, &size));
  require(pinpool_send(sender, floats, count * sizeof *floats, bytes, size, PINPOOL_FOREVER));
}

/* Each element counts as often as its place in row-by-row order, so that the order matters. */
static int64_t weighted_sum(const char* block, const pinpool_array* array) {
  int64_t sum = 0;
  int64_t weight = 0;
  for (ptrdiff_t row = 0; row < (ptrdiff_t)array->shape[0]; ++row) {
    for (ptrdiff_t column = 0; column < (ptrdiff_t)array->shape[1]; ++column) {
      const void* element =
          block + array->offset + row * array->strides[0] + column * array->strides[1];
      sum += ++weight * *(const int32_t*)element;
    }
  }
  return sum;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  pinpool_pool* pool = NULL;
  pinpool_sender* sender = NULL;
  pinpool_receiver* receiver = NULL;
  require(pinpool_pool_open(argv[1], NULL, &pool));
  require(pinpool_sender_open(pool, "from-c", NULL, &sender));
  require(pinpool_receiver_open(pool, "to-c", NULL, &receiver));

  send_floats(pool, sender, (pinpool_array){.dimensions = 2, .shape = {3, 4}});
  send_floats(pool, sender,
              (pinpool_array){.flags = PINPOOL_ARRAY_STRIDED | PINPOOL_ARRAY_READ_ONLY,
                              .offset = 11 * sizeof(float),
                              .dimensions = 1,
                              .shape = {4},
                              .strides = {-3 * (ptrdiff_t)sizeof(float)}});
  send_floats(pool, sender, (pinpool_array){.dimensions = 1, .shape = {13}}); /* one too many */

  pinpool_message message;
  while (pinpool_receive(receiver, &message, PINPOOL_FOREVER) == PINPOOL_OK) {
    pinpool_array array;
    require(pinpool_array_decode(message.bytes, message.size, message.block_size, &array));
    if (array.type != PINPOOL_INT32 || array.dimensions != 2) return 1;
    const int64_t sum = weighted_sum(message.block, &array);
    require(pinpool_drop(pool, message.reference));
    require(pinpool_send(sender, NULL, 0, &sum, sizeof sum, PINPOOL_FOREVER));
  }
  pinpool_receiver_close(receiver);
  pinpool_sender_close(sender);
  pinpool_pool_close(pool);
  return 0;
}
