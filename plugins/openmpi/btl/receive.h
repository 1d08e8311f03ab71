#ifndef PINPOOL_BTL_RECEIVE_H
#define PINPOOL_BTL_RECEIVE_H

/* Gives Open MPI the messages that have come. Returns how many records it has read. */
int receive_messages(void);

#endif
