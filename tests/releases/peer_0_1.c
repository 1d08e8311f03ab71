/* Built against release 0.1's headers. It uses owner.c's tokens, and cannot expose. */
#include <string.h>

#include "require.h"

static void require_rebuild(pinpool_status status) {
  REQUIRE(status == PINPOOL_INVALID_ARGUMENT && strstr(pinpool_last_error(), "rebuild") != NULL);
}

int main(void) {
  pinpool_token tokens[2];
  REQUIRE(fread(tokens, sizeof tokens, 1, stdin) == 1);
  const pinpool_token* to_read = &tokens[0];
  const pinpool_token* to_write = &tokens[1];
  pinpool_peers* peers = NULL;
  REQUIRE(pinpool_peers_create("", &peers) == PINPOOL_OK);
  pinpool_grant grant;
  REQUIRE(pinpool_peers_describe(peers, to_read, &grant) == PINPOOL_OK);
  REQUIRE(grant.rights == PINPOOL_READ);
  REQUIRE(pinpool_peers_describe(peers, to_write, &grant) == PINPOOL_OK);
  REQUIRE(grant.rights == (PINPOOL_READ | PINPOOL_WRITE));

  const uint64_t at = grant.address;
  void* local = NULL;
  pinpool_mapping* held = NULL;
  REQUIRE(pinpool_peers_map(peers, to_read, at, 1, PINPOOL_WRITE, &local, &held) ==
          PINPOOL_PERMISSION_DENIED);
  REQUIRE(pinpool_peers_map(peers, to_read, at, 1, PINPOOL_READ | PINPOOL_PERSIST, &local, &held) ==
          PINPOOL_OK);
  pinpool_peers_release(peers, held);
  REQUIRE(pinpool_peers_find(peers, to_read, at, 1, PINPOOL_READ, &local, &held) == PINPOOL_OK);
  REQUIRE(*(char*)local == 'a');
  REQUIRE(pinpool_peers_map(peers, to_write, at, 1, grant.rights, &local, &held) == PINPOOL_OK);
  *(char*)local = 'b';

  pinpool_token token;
  require_rebuild(pinpool_expose(&grant, sizeof grant, PINPOOL_READ, &token));
  require_rebuild(pinpool_expose(&grant, sizeof grant, PINPOOL_WRITE, &token));
  require_rebuild(pinpool_expose_address_space(PINPOOL_READ | PINPOOL_WRITE, &token));
  return 0;
}
