#ifndef PINPOOL_EXPORT_H
#define PINPOOL_EXPORT_H

#include <pinpool/version.h>

/* Marks what the shared library exports. All else is hidden. */
#define PINPOOL_API __attribute__((visibility("default")))

/* The same for a call so short that the detour through the PLT would show. */
#if __has_attribute(noplt)
#define PINPOOL_HOT_API PINPOOL_API __attribute__((noplt))
#else
#define PINPOOL_HOT_API PINPOOL_API
#endif

#endif
