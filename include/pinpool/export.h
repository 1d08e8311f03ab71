#ifndef PINPOOL_EXPORT_H
#define PINPOOL_EXPORT_H

/* Marks what the shared library exports. All else is hidden. */
#define PINPOOL_API __attribute__((visibility("default")))

#endif
