#include <pinpool/pinpool.hpp>

const char* pinpool::version() noexcept { return PINPOOL_VERSION_STRING; }
