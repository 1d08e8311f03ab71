#include "host.h"

#include <inttypes.h>
#include <opal/mca/pmix/pmix.h>
#include <opal/util/output.h>
#include <opal/util/proc.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "../pool_options.h"

/* A rank may stand in a debugger for any time, and mpirun ends the job if one dies. */
#define PATIENT "stall_timeout=forever"

Host host;

typedef struct {
  char text[48];
} Name;

static Name channel_of(const Card* card) {
  Name name;
  (void)snprintf(name.text, sizeof name.text, "rings for %016" PRIx64, card->id);
  return name;
}

static bool open_pool(const char* given_options) {
  char* options = NULL;
  if (asprintf(&options, "name=open-mpi-%u-%u," PATIENT "," GROWING_POOL_OPTIONS, geteuid(),
               OPAL_PROC_MY_NAME.jobid, largest_pool(), text_or_empty(given_options)) < 0) {
    return false;
  }
  const pinpool_status status = pinpool_pool_open_or_create(options, &host.pool);
  free(options);
  if (status != PINPOOL_OK) return false;
  pinpool_pool_set_serves_hints(host.pool, 0);
  host.base = pinpool_pool_base(host.pool);
  return true;
}

static bool open_mailbox(void) {
  Card* card = &host.self.card;
  Mailbox* mailbox = pinpool_alloc(host.pool, sizeof *mailbox, alignof(Mailbox));
  if (mailbox == NULL || getentropy(&card->id, sizeof card->id) != 0) return false;
  *mailbox = (Mailbox){.id = card->id};
  pthread_mutexattr_t shared;
  pthread_mutexattr_init(&shared);
  pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(&mailbox->atomics_lock, &shared);
  pthread_mutexattr_destroy(&shared);
  host.self.mailbox = mailbox;
  card->mailbox_offset = pinpool_offset(host.pool, mailbox);

  /* Each rank sends one ring, so it is never full. */
  Name capacity;
  (void)snprintf(capacity.text, sizeof capacity.text, "capacity=%d",
                 opal_process_info.num_local_peers + 1);
  return pinpool_receiver_open(host.pool, channel_of(card).text, capacity.text,
                               &host.ring_channel) == PINPOOL_OK;
}

bool join_host(const char* pool_options) {
  Card* card = &host.self.card;
  if (!open_pool(pool_options) || !open_mailbox() ||
      pinpool_peers_create(PATIENT, &host.imports) != PINPOOL_OK ||
      pinpool_expose_address_space(PINPOOL_READ | PINPOOL_WRITE, &card->token) != PINPOOL_OK) {
    opal_output(0, "pinpool: messages are left to other transports: %s", pinpool_last_error());
    leave_host();
    return false;
  }
  int status = OPAL_SUCCESS;
  OPAL_MODEX_SEND(status, OPAL_PMIX_LOCAL, &btl_module.btl_component->btl_version, card,
                  sizeof *card);
  if (status != OPAL_SUCCESS) leave_host();
  return status == OPAL_SUCCESS;
}

/* Rings and the mailbox stay in the pool, since other ranks may still use them. */
void leave_host(void) {
  for (Peer *peer = host.peers, *next = NULL; peer != NULL; peer = next) {
    next = peer->next;
    OBJ_DESTRUCT(&peer->lock);
    OBJ_DESTRUCT(&peer->waiting);
    OBJ_DESTRUCT(&peer->lent);
    free(peer);
  }
  for (Inbox *inbox = host.inboxes, *next = NULL; inbox != NULL; inbox = next) {
    next = inbox->next;
    free(inbox);
  }
  (void)pinpool_revoke(&host.self.card.token);
  (void)pinpool_peers_destroy(host.imports);
  pinpool_receiver_close(host.ring_channel);
  pinpool_pool_close(host.pool);
  host = (Host){0};
}

static bool fetch_card(opal_proc_t* rank, Card* card) {
  int status = OPAL_SUCCESS;
  void* bytes = NULL;
  int32_t size = 0;
  OPAL_MODEX_RECV(status, &btl_module.btl_component->btl_version, &rank->proc_name, &bytes, &size);
  const bool has_card = status == OPAL_SUCCESS && size == sizeof *card;
  if (has_card) memcpy(card, bytes, sizeof *card);
  free(bytes);
  return has_card;
}

/* A rank in another network namespace has another pool of the same name. */
static Mailbox* find_mailbox(const Card* card) {
  Mailbox* mailbox = pinpool_address(host.pool, card->mailbox_offset);
  size_t size = 0;
  if (pinpool_block_size(host.pool, mailbox, &size) != PINPOOL_OK) return NULL;
  return size >= sizeof *mailbox && mailbox->id == card->id ? mailbox : NULL;
}

Peer* meet(opal_proc_t* rank) {
  Card card;
  if (rank == opal_proc_local_get() || rank->proc_name.jobid != OPAL_PROC_MY_NAME.jobid ||
      !OPAL_PROC_ON_LOCAL_NODE(rank->proc_flags) || !fetch_card(rank, &card)) {
    return NULL;
  }
  Mailbox* mailbox = find_mailbox(&card);
  if (mailbox == NULL) return NULL;
  /* Open MPI may add a rank more than once. */
  for (Peer* known = host.peers; known != NULL; known = known->next) {
    if (known->mailbox == mailbox) return known;
  }
  Peer* peer = malloc(sizeof *peer);
  if (peer == NULL) out_of_memory();
  *peer = (Peer){.card = card, .mailbox = mailbox, .next = host.peers};
  OBJ_CONSTRUCT(&peer->lock, opal_mutex_t);
  OBJ_CONSTRUCT(&peer->waiting, opal_list_t);
  OBJ_CONSTRUCT(&peer->lent, opal_list_t);
  while (!atomic_compare_exchange_weak(&host.peers, &peer->next, peer)) {
  }
  return peer;
}

void open_ring(Peer* peer) {
  Ring* ring = pinpool_alloc(host.pool, sizeof *ring, alignof(Ring));
  if (ring == NULL) give_up("allocate a ring");
  memset(ring, 0, sizeof *ring);
  pinpool_sender* sender = NULL;
  const pinpool_token* token = &host.self.card.token;
  if (pinpool_sender_open(host.pool, channel_of(&peer->card).text, NULL, &sender) != PINPOOL_OK ||
      pinpool_send(sender, ring, sizeof *ring, token, sizeof *token, PINPOOL_FOREVER) !=
          PINPOOL_OK) {
    give_up("reach another rank");
  }
  pinpool_sender_close(sender);
  ++peer->mailbox->rings_sent;
  peer->writer.ring = ring;
}

void accept_rings(void) {
  pinpool_message message;
  while (pinpool_receive(host.ring_channel, &message, 0) == PINPOOL_OK) {
    Inbox* inbox = malloc(sizeof *inbox);
    if (inbox == NULL) out_of_memory();
    *inbox = (Inbox){.reader.ring = message.block, .next = host.inboxes};
    memcpy(&inbox->token, message.bytes, sizeof inbox->token);
    while (!atomic_compare_exchange_weak(&host.inboxes, &inbox->next, inbox)) {
    }
    ++host.rings_received;
  }
}

static _Noreturn void end_job(const char* work, const char* cause) {
  opal_output(0, "pinpool: cannot %s: %s", work, cause);
  if (host.on_error != NULL) host.on_error(&btl_module, MCA_BTL_ERROR_FLAGS_FATAL, NULL, NULL);
  abort();
}

void give_up(const char* work) { end_job(work, pinpool_last_error()); }

void out_of_memory(void) { end_job("go on", "malloc has no memory left"); }
