#include "send.h"

#include <opal/class/opal_free_list.h>
#include <string.h>

#include "records.h"

enum { header_room = 512, shortest_loan = longest_record, most_in_flight = 512 << 10 };

/* Its first segment is the header, with any bytes that had to be packed. Its second, if it has one,
 * is the program's own memory. */
typedef struct {
  mca_btl_base_descriptor_t descriptor;
  mca_btl_base_segment_t segments[2];
  unsigned char* block; /* of the pool, where the first segment is too long for `room` */
  bool is_lent;
  mca_btl_base_tag_t tag;
  uint64_t end_position; /* in the ring, once it is lent */
  alignas(16) unsigned char room[header_room];
} Fragment;

static opal_free_list_t fragments;
/* How many peers have work, so that an idle poll looks at none. */
static atomic_int busy_peers;

bool open_fragments(void) {
  OBJ_CONSTRUCT(&fragments, opal_free_list_t);
  return opal_free_list_init(&fragments, sizeof(Fragment), line_size,
                             OBJ_CLASS(mca_btl_base_descriptor_t), 0, 0, 16, -1, 64, NULL, 0, NULL,
                             NULL, NULL) == OPAL_SUCCESS;
}

void close_fragments(void) { OBJ_DESTRUCT(&fragments); }

static unsigned char* allocate_block(size_t size) {
  unsigned char* block = pinpool_alloc(host.pool, size, line_size);
  if (block == NULL) give_up("allocate room for a message");
  return block;
}

mca_btl_base_descriptor_t* allocate_fragment(mca_btl_base_module_t* module, Peer* peer,
                                             uint8_t order, size_t size, uint32_t flags) {
  (void)module, (void)peer, (void)order;
  Fragment* fragment = (Fragment*)opal_free_list_get(&fragments);
  if (fragment == NULL) out_of_memory();
  fragment->block = size > header_room ? allocate_block(size) : NULL;
  fragment->is_lent = false;
  fragment->segments[0].seg_addr.pval = fragment->block != NULL ? fragment->block : fragment->room;
  fragment->segments[0].seg_len = size;
  fragment->segments[1] = (mca_btl_base_segment_t){.seg_addr.pval = fragment->room};
  mca_btl_base_descriptor_t* descriptor = &fragment->descriptor;
  descriptor->des_segments = fragment->segments;
  descriptor->des_segment_count = 1;
  descriptor->des_flags = flags;
  descriptor->order = MCA_BTL_NO_ORDER;
  return descriptor;
}

int free_fragment(mca_btl_base_module_t* module, mca_btl_base_descriptor_t* descriptor) {
  (void)module;
  Fragment* fragment = (Fragment*)descriptor;
  if (fragment->block != NULL) (void)pinpool_free(host.pool, fragment->block);
  opal_free_list_return(&fragments, &descriptor->super);
  return OPAL_SUCCESS;
}

static size_t pack(opal_convertor_t* data, void* into, size_t size) {
  struct iovec room = {into, size};
  uint32_t count = 1;
  if (size > 0) (void)opal_convertor_pack(data, &room, &count, &size);
  return size;
}

/* The two ranks copy at the same time, each its own piece. Smaller pieces overlap sooner, and
 * larger ones cost less each. */
static size_t piece_size(const opal_convertor_t* data, size_t wanted) {
  enum { usual_count = 4, smallest = 32 << 10, largest = 128 << 10 };
  /* Open MPI can take a shorter piece only of a message that it sends in several. */
  if (data->bConverted == 0 && wanted <= btl_module.btl_eager_limit) return wanted;
  size_t size = data->local_size / usual_count;
  if (size < smallest) size = smallest;
  if (size > largest) size = largest;
  size &= ~(size_t)4095;
  return wanted < size + size / 4 ? wanted : size;
}

/* Of a message that comes in one piece, Open MPI sees that it overflows the receiver's buffer only
 * if it lies right behind its header. */
static bool may_lend(const opal_convertor_t* data, const void* bytes, size_t size) {
  const bool is_whole = size == data->local_size && size <= btl_module.btl_eager_limit;
  return !is_whole && size >= shortest_loan && pinpool_mem_is_shared(bytes, size);
}

mca_btl_base_descriptor_t* prepare_fragment(mca_btl_base_module_t* module, Peer* peer,
                                            opal_convertor_t* data, uint8_t order,
                                            size_t header_size, size_t* size, uint32_t flags) {
  if (opal_convertor_need_buffers(data) || header_size > payload_lead) {
    *size = piece_size(data, *size);
    mca_btl_base_descriptor_t* packed =
        allocate_fragment(module, peer, order, header_size + *size, flags);
    mca_btl_base_segment_t* segment = packed->des_segments;
    *size = pack(data, (unsigned char*)segment->seg_addr.pval + header_size, *size);
    segment->seg_len = header_size + *size;
    return packed;
  }
  Fragment* fragment = (Fragment*)allocate_fragment(module, peer, order, header_size, flags);
  mca_btl_base_segment_t* own = &fragment->segments[1];
  opal_convertor_get_current_pointer(data, &own->seg_addr.pval);
  fragment->is_lent = may_lend(data, own->seg_addr.pval, *size);
  if (!fragment->is_lent) *size = piece_size(data, *size);
  own->seg_len = *size;
  fragment->descriptor.des_segment_count = 2;
  return &fragment->descriptor;
}

/* Under the peer's lock, as are the `post` functions. These return false if there is no room. */
static unsigned char* room_for(Peer* peer, size_t length) {
  if (OPAL_UNLIKELY(peer->writer.ring == NULL)) open_ring(peer);
  return ring_room(&peer->writer, length);
}

static bool post_reference(Peer* peer, Fragment* fragment) {
  const mca_btl_base_segment_t* header = &fragment->segments[0];
  const mca_btl_base_segment_t* own = &fragment->segments[1];
  const Span lent = {(uintptr_t)own->seg_addr.pval, own->seg_len};
  unsigned char* room = room_for(peer, sizeof lent + header->seg_len);
  if (room == NULL) return false;
  memcpy(room, &lent, sizeof lent);
  memcpy(room + sizeof lent, header->seg_addr.pval, header->seg_len);
  ring_publish(&peer->writer, label_of(record_reference, fragment->tag),
               sizeof lent + header->seg_len);
  fragment->end_position = peer->writer.position;
  return true;
}

static bool post_inline(Peer* peer, mca_btl_base_tag_t tag, const void* header, size_t header_size,
                        const void* data, size_t size) {
  unsigned char* room = room_for(peer, header_size + size);
  if (room == NULL) return false;
  /* The reader polls the first line, and would take it back between an early write and the last. */
  const size_t first_line = line_size - sizeof(uint64_t);
  const size_t early = header_size < first_line ? first_line - header_size : 0;
  if (size > early) memcpy(room + header_size + early, (const char*)data + early, size - early);
  memcpy(room, header, header_size);
  memcpy(room + header_size, data, size < early ? size : early);
  ring_publish(&peer->writer, label_of(record_inline, tag), header_size + size);
  return true;
}

/* A free by the sender touches no line of the reader's, and the next parcel gets a warm block. */
static void free_read_parcels(Peer* peer) {
  for (; peer->parcels_freed < peer->parcels_sent; ++peer->parcels_freed) {
    const Parcel* oldest = &peer->parcels[peer->parcels_freed % most_parcels];
    if (!ring_is_read_up_to(&peer->writer, oldest->end_position)) return;
    (void)pinpool_free(host.pool, oldest->block);
    peer->parcel_bytes -= oldest->length;
  }
}

static bool may_send_a_parcel(const Peer* peer) {
  return peer->parcels_sent - peer->parcels_freed < most_parcels &&
         peer->parcel_bytes < most_in_flight;
}

static bool post_parcel(Peer* peer, Fragment* fragment) {
  const mca_btl_base_segment_t* first = &fragment->segments[0];
  const mca_btl_base_segment_t* own = &fragment->segments[1];
  unsigned char* room = room_for(peer, sizeof(Span));
  free_read_parcels(peer);
  if (room == NULL || !may_send_a_parcel(peer)) return false;
  unsigned char* block = fragment->block;
  Span within = {0, first->seg_len + own->seg_len};
  if (own->seg_len > 0) {
    const size_t payload_start = payload_lead + (uintptr_t)own->seg_addr.pval % line_size;
    within.start = payload_start - first->seg_len;
    block = allocate_block(payload_lead + line_size + own->seg_len);
    memcpy(block + within.start, first->seg_addr.pval, first->seg_len);
    memcpy(block + payload_start, own->seg_addr.pval, own->seg_len);
  } else if (fragment->descriptor.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
    fragment->block = NULL;
  } else {
    /* Whoever keeps a fragment may send it again. */
    block = memcpy(allocate_block(within.length), block, within.length);
  }
  within.start += (uint64_t)(block - host.base);
  memcpy(room, &within, sizeof within);
  ring_publish(&peer->writer, label_of(record_parcel, fragment->tag), sizeof within);
  peer->parcels[peer->parcels_sent++ % most_parcels] =
      (Parcel){block, within.length, peer->writer.position};
  peer->parcel_bytes += within.length;
  return true;
}

static bool post(Peer* peer, Fragment* fragment) {
  const mca_btl_base_segment_t* first = &fragment->segments[0];
  const mca_btl_base_segment_t* own = &fragment->segments[1];
  if (fragment->is_lent) return post_reference(peer, fragment);
  if (first->seg_len + own->seg_len > longest_record) return post_parcel(peer, fragment);
  return post_inline(peer, fragment->tag, first->seg_addr.pval, first->seg_len, own->seg_addr.pval,
                     own->seg_len);
}

static void note_work(Peer* peer) {
  const bool has_work = !opal_list_is_empty(&peer->waiting) || !opal_list_is_empty(&peer->lent) ||
                        peer->parcel_bytes > 0;
  if (has_work == atomic_load_explicit(&peer->has_work, memory_order_relaxed)) return;
  atomic_store_explicit(&peer->has_work, has_work, memory_order_relaxed);
  atomic_fetch_add_explicit(&busy_peers, has_work ? 1 : -1, memory_order_relaxed);
}

static void complete(Peer* peer, mca_btl_base_descriptor_t* descriptor, bool calls_back) {
  /* The callback may free a fragment that is not ours. */
  const bool is_ours = descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
  if (calls_back) descriptor->des_cbfunc(&btl_module, peer, descriptor, OPAL_SUCCESS);
  if (is_ours) free_fragment(&btl_module, descriptor);
}

int send_fragment(mca_btl_base_module_t* module, Peer* peer, mca_btl_base_descriptor_t* descriptor,
                  mca_btl_base_tag_t tag) {
  (void)module;
  Fragment* fragment = (Fragment*)descriptor;
  fragment->tag = tag;
  OPAL_THREAD_LOCK(&peer->lock);
  const bool is_posted = opal_list_is_empty(&peer->waiting) && post(peer, fragment);
  const bool has_ended = is_posted && !fragment->is_lent;
  if (!has_ended)
    opal_list_append(is_posted ? &peer->lent : &peer->waiting, (opal_list_item_t*)fragment);
  note_work(peer);
  OPAL_THREAD_UNLOCK(&peer->lock);
  if (!has_ended) return OPAL_SUCCESS;
  /* 1 tells the caller that the fragment has gone, and that no callback comes. */
  const bool calls_back = descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
  complete(peer, descriptor, calls_back);
  return calls_back ? OPAL_SUCCESS : 1;
}

int send_at_once(mca_btl_base_module_t* module, Peer* peer, opal_convertor_t* data, void* header,
                 size_t header_size, size_t size, uint8_t order, uint32_t flags,
                 mca_btl_base_tag_t tag, mca_btl_base_descriptor_t** instead) {
  bool is_sent = false;
  if (header_size + size <= longest_record) {
    unsigned char packed[longest_record];
    void* bytes = packed;
    OPAL_THREAD_LOCK(&peer->lock);
    /* Packing advances the caller's position, so it must not be in vain. */
    if (opal_list_is_empty(&peer->waiting) && room_for(peer, header_size + size) != NULL) {
      if (size > 0 && !opal_convertor_need_buffers(data)) {
        opal_convertor_get_current_pointer(data, &bytes);
      } else {
        pack(data, packed, size);
      }
      is_sent = post_inline(peer, tag, header, header_size, bytes, size);
    }
    OPAL_THREAD_UNLOCK(&peer->lock);
  }
  if (is_sent) return OPAL_SUCCESS;
  if (instead != NULL) *instead = allocate_fragment(module, peer, order, header_size + size, flags);
  return OPAL_ERR_OUT_OF_RESOURCE;
}

/* Takes the next fragment that has ended off its list. */
static Fragment* advance(Peer* peer) {
  free_read_parcels(peer);
  while (!opal_list_is_empty(&peer->waiting)) {
    Fragment* oldest = (Fragment*)opal_list_get_first(&peer->waiting);
    if (!post(peer, oldest)) break;
    opal_list_remove_first(&peer->waiting);
    if (!oldest->is_lent) return oldest;
    opal_list_append(&peer->lent, (opal_list_item_t*)oldest);
  }
  if (opal_list_is_empty(&peer->lent)) return NULL;
  const Fragment* oldest = (Fragment*)opal_list_get_first(&peer->lent);
  if (!ring_is_read_up_to(&peer->writer, oldest->end_position)) return NULL;
  return (Fragment*)opal_list_remove_first(&peer->lent);
}

int advance_sends(void) {
  enum { most_for_one_peer = 16 };
  if (atomic_load_explicit(&busy_peers, memory_order_relaxed) == 0) return 0;
  int ended = 0;
  for (Peer* peer = host.peers; peer != NULL; peer = peer->next) {
    for (int turn = 0; turn < most_for_one_peer; ++turn, ++ended) {
      if (!atomic_load_explicit(&peer->has_work, memory_order_relaxed)) break;
      if (OPAL_THREAD_TRYLOCK(&peer->lock) != 0) break;
      Fragment* fragment = advance(peer);
      note_work(peer);
      OPAL_THREAD_UNLOCK(&peer->lock);
      if (fragment == NULL) break;
      complete(peer, &fragment->descriptor, true);
    }
  }
  return ended;
}
