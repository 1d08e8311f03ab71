/* A worker is killed. What it sent arrives, its death is reported, and one call frees the rest. */

#include <pinpool/pinpool.h>
#include <sys/wait.h>
#include <unistd.h>

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void require(int condition) {
  if (condition) return;
  fputs(pinpool_last_error(), stderr);
  exit(1);
}

/* A child of fork becomes a member of its own as soon as it uses the pool. */
static void work(pinpool_pool* pool) {
  static const char greeting[] = "hello from a worker";
  pinpool_sender* results = NULL;
  require(pinpool_sender_open(pool, "results", NULL, &results) == PINPOOL_OK);
  char* result = pinpool_alloc(pool, sizeof greeting, 0);
  require(result != NULL);
  for (size_t index = 0; index < sizeof greeting; ++index) result[index] = greeting[index];
  require(pinpool_send(results, result, sizeof greeting, NULL, 0, PINPOOL_FOREVER) == PINPOOL_OK);

  require(pinpool_alloc(pool, 3 << 20, 0) != NULL);
  raise(SIGKILL);
}

int main(void) {
  pinpool_pool* pool = NULL;
  pinpool_receiver* results = NULL;
  require(pinpool_pool_create("shared", "size=4MiB", &pool) == PINPOOL_OK);
  require(pinpool_receiver_open(pool, "results", NULL, &results) == PINPOOL_OK);
  if (fork() == 0) work(pool);

  pinpool_message message;
  require(pinpool_receive(results, &message, PINPOOL_FOREVER) == PINPOOL_OK);
  printf("received: %s\n", (const char*)message.block);
  require(pinpool_free(pool, message.block) == PINPOOL_OK);

  require(pinpool_receive(results, &message, PINPOOL_FOREVER) == PINPOOL_PEER_GONE);
  printf("then: %s\n", pinpool_last_error());
  wait(NULL);

  pinpool_reclaimed reclaimed;
  require(pinpool_pool_reclaim(pool, PINPOOL_ALL_DEAD, 0, &reclaimed) == PINPOOL_OK);
  printf("reclaimed %" PRIu64 " bytes\n", reclaimed.bytes);
  require(pinpool_alloc(pool, pinpool_pool_size(pool), 0) != NULL);

  pinpool_receiver_close(results);
  pinpool_pool_close(pool);
  return 0;
}
