#include <pinpool/pinpool.hpp>

const char* pinpool::version() noexcept { return PINPOOL_VERSION_STRING; }

const char pinpool::Error::release_marker = 0;
