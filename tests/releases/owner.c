/* usage: owner COMMAND
 * Gives the command two tokens on its standard input: one to read a block, and one to write it too.
 */
#include <string.h>

#include "require.h"

#if !PINPOOL_VERSION_AT_LEAST(0, 1, 9) || \
    PINPOOL_VERSION_AT_LEAST(PINPOOL_VERSION_MAJOR, PINPOOL_VERSION_MINOR + 1, 0)
#error "the version macros compare wrongly"
#endif

int main(int count, char** words) {
  REQUIRE(count == 2 && strcmp(pinpool_version(), PINPOOL_VERSION_STRING) == 0);
  pinpool_pool* pool = NULL;
  REQUIRE(pinpool_pool_create("shared", "size=1M", &pool) == PINPOOL_OK);
  char* block = pinpool_alloc(pool, 1, 0);
  *block = 'a';
  pinpool_token tokens[2];
  REQUIRE(pinpool_expose(block, 1, PINPOOL_READ, &tokens[0]) == PINPOOL_OK);
  REQUIRE(pinpool_expose(block, 1, PINPOOL_READ | PINPOOL_WRITE, &tokens[1]) == PINPOOL_OK);
  FILE* peer = popen(words[1], "w"); /* NOLINT(cert-env33-c,bugprone-command-processor) */
  REQUIRE(peer != NULL && fwrite(tokens, sizeof tokens, 1, peer) == 1 && pclose(peer) == 0);
  REQUIRE(*block == 'b');
  return 0;
}
