/* How an origin has the target do a batch of errands. */
#ifndef PINPOOL_BTL_ERRAND_BOARD_H
#define PINPOOL_BTL_ERRAND_BOARD_H

#include "errands.h"

/* Returns true once the target has done the batch, and the results are in its bytes.
 * Returns false, with nothing done, if the target is busy or the pool is full. */
bool offer_errands(const Batch* batch);
/* Does the errands that another rank offers. Returns 1 if there were any. */
int serve_errands(void);

#endif
