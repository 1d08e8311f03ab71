#ifndef PINPOOL_BTL_ATOMICS_H
#define PINPOOL_BTL_ATOMICS_H

#include "host.h"

/* On a word of 4 or 8 bytes of that rank, which may be this one. `value` has the operand, and gets
 * the word's old value. */
void operate_atomically(const Peer* peer, uint64_t address, mca_btl_base_atomic_op_t op,
                        void* value, size_t size);

#endif
