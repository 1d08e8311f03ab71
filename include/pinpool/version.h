/* The release of these headers. pinpool_version() gives the loaded library's. */
#ifndef PINPOOL_VERSION_H
#define PINPOOL_VERSION_H

/* NOLINTBEGIN(modernize-macro-to-enum): #if needs macros. CMake and pip read these lines too. */
#define PINPOOL_VERSION_MAJOR 0
#define PINPOOL_VERSION_MINOR 2
#define PINPOOL_VERSION_PATCH 0
/* NOLINTEND(modernize-macro-to-enum) */

/* Whether the headers are of that release or a later one. It works in #if. */
#define PINPOOL_VERSION_AT_LEAST(major, minor, patch)                                        \
  (PINPOOL_VERSION_MAJOR * 1000000 + PINPOOL_VERSION_MINOR * 1000 + PINPOOL_VERSION_PATCH >= \
   (major) * 1000000 + (minor) * 1000 + (patch))

/* "MAJOR.MINOR.PATCH" */
#define PINPOOL_VERSION_STRING PINPOOL_JOIN_VERSION(".")

/* ---- Not for programs to use ---- */

#define PINPOOL_QUOTE(text) #text
#define PINPOOL_QUOTE_VALUE(macro) PINPOOL_QUOTE(macro)
#define PINPOOL_JOIN_VERSION(separator)                \
  PINPOOL_QUOTE_VALUE(PINPOOL_VERSION_MAJOR)           \
  separator PINPOOL_QUOTE_VALUE(PINPOOL_VERSION_MINOR) \
  separator PINPOOL_QUOTE_VALUE(PINPOOL_VERSION_PATCH)

#endif
