#include "worker.h"

#include <unistd.h>

#include "cache.h"
#include "require.h"

typedef struct Value {
  uint64_t writer;
  uint64_t words[];
} Value;

typedef struct Name {
  char text[PINPOOL_MAX_ROOT_NAME + 1];
} Name;

static Name name_of(unsigned key) {
  Name name;
  snprintf(name.text, sizeof name.text, "prefix/%u", key);
  return name;
}

/* A value's length and words follow from its key, so that any reader can verify it. */
static size_t length_of(unsigned key) { return 200 * ((size_t)key + 1); }
static size_t size_of(unsigned key) { return sizeof(Value) + length_of(key) * sizeof(uint64_t); }
static uint64_t word_of(unsigned key, size_t index) { return (uint64_t)key << 32U | index; }

static uint64_t own_id(pinpool_pool* pool) {
  uint64_t id = 0;
  require_ok(pinpool_pool_member_id(pool, &id));
  return id;
}

uint64_t read_value(pinpool_pool* pool, unsigned key) {
  pinpool_held held;
  if (!cache_find(pool, name_of(key).text, &held)) return 0;
  const Value* value = held.block;
  require(held.size == size_of(key), "a value has the wrong size for its key");
  for (size_t index = 0; index < length_of(key); ++index) {
    require(value->words[index] == word_of(key, index), "a value does not match its key");
  }
  const uint64_t writer = value->writer;
  cache_release(pool, &held);
  return writer;
}

void write_value(pinpool_pool* pool, unsigned key, Tally* tally, void (*halfway)(void)) {
  size_t evicted = 0;
  Value* value = cache_reserve(pool, size_of(key), &evicted);
  tally->evicted += evicted;

  tally->is_writing = true;
  value->writer = own_id(pool);
  for (size_t index = 0; index < length_of(key); ++index) {
    if (halfway != NULL && index == length_of(key) / 2) halfway();
    value->words[index] = word_of(key, index);
  }
  tally->is_writing = false;
  if (cache_publish(pool, name_of(key).text, value, size_of(key))) ++tally->published;
}

void serve_random_keys(pinpool_pool* pool, Tally* tally) {
  srandom((unsigned)getpid());
  const uint64_t self = own_id(pool);
  for (;;) {
    const unsigned key = (unsigned)random() % key_count;
    const uint64_t writer = read_value(pool, key);
    if (writer == 0) {
      write_value(pool, key, tally, NULL);
    } else if (writer != self) {
      ++tally->read_from_others;
    }
  }
}
