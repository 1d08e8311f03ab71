#include "receive.h"

#include <string.h>

#include "host.h"
#include "records.h"

static mca_btl_base_segment_t segment_of(void* bytes, size_t length) {
  return (mca_btl_base_segment_t){.seg_addr.pval = bytes, .seg_len = length};
}

static void deliver(const Record* record, mca_btl_base_segment_t* segments, size_t count) {
  mca_btl_base_descriptor_t message;
  message.des_segments = segments;
  message.des_segment_count = count;
  const mca_btl_base_tag_t tag = tag_in(record->label);
  const mca_btl_active_message_callback_t* handler = &mca_btl_base_active_message_trigger[tag];
  handler->cbfunc(&btl_module, tag, &message, handler->cbdata);
}

static void deliver_with_payload(const Record* record, void* payload, size_t length) {
  mca_btl_base_segment_t segments[] = {
      segment_of(record->bytes + sizeof(Span), record->length - sizeof(Span)),
      segment_of(payload, length)};
  deliver(record, segments, 2);
}

static void deliver_parcel(const Record* record) {
  Span parcel;
  memcpy(&parcel, record->bytes, sizeof parcel);
  mca_btl_base_segment_t whole = segment_of(host.base + parcel.start, parcel.length);
  deliver(record, &whole, 1);
}

static void deliver_reference(const Inbox* inbox, const Record* record) {
  Span lent;
  memcpy(&lent, record->bytes, sizeof lent);
  void* bytes = NULL;
  pinpool_mapping* mapping = NULL;
  if (pinpool_peers_map(host.imports, &inbox->token, lent.start, lent.length, PINPOOL_READ, &bytes,
                        &mapping) == PINPOOL_OK) {
    deliver_with_payload(record, bytes, lent.length);
    pinpool_peers_release(host.imports, mapping);
    return;
  }
  /* As when the import cache has a limit. */
  bytes = malloc(lent.length);
  if (bytes == NULL) out_of_memory();
  if (pinpool_peers_read(host.imports, &inbox->token, lent.start, bytes, lent.length,
                         PINPOOL_COPY_AUTO) != PINPOOL_OK) {
    give_up("read another rank's message");
  }
  deliver_with_payload(record, bytes, lent.length);
  free(bytes);
}

static void handle(const Inbox* inbox, const Record* record) {
  const RecordKind kind = kind_in(record->label);
  if (kind == record_inline) {
    mca_btl_base_segment_t whole = segment_of(record->bytes, record->length);
    deliver(record, &whole, 1);
  } else if (kind == record_parcel) {
    deliver_parcel(record);
  } else {
    deliver_reference(inbox, record);
  }
}

static int read_inbox(Inbox* inbox) {
  enum { most_from_one_rank = 16 };
  int count = 0;
  Record record;
  while (count < most_from_one_rank && ring_peek(&inbox->reader, &record)) {
    handle(inbox, &record);
    ring_consume(&inbox->reader, &record);
    ++count;
  }
  return count;
}

int receive_messages(void) {
  /* A ring can be received before it is counted as sent. */
  if (host.self.mailbox->rings_sent > host.rings_received) accept_rings();
  int count = 0;
  for (Inbox* inbox = host.inboxes; inbox != NULL; inbox = inbox->next) {
    /* A handler may poll too, so even a single thread needs the flag. */
    if (opal_using_threads()) {
      if (atomic_exchange_explicit(&inbox->is_being_read, true, memory_order_acquire)) continue;
    } else {
      if (atomic_load_explicit(&inbox->is_being_read, memory_order_relaxed)) continue;
      atomic_store_explicit(&inbox->is_being_read, true, memory_order_relaxed);
    }
    count += read_inbox(inbox);
    atomic_store_explicit(&inbox->is_being_read, false, memory_order_release);
  }
  return count;
}
