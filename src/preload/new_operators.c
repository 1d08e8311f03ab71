/* libpinpool-new.so: C++'s operators new and delete, on top of malloc and free.
 *
 * The C++ library's own are such, but jemalloc, mimalloc and tcmalloc bring operators that pass
 * malloc by. So `pinpool run` puts these before theirs. The file is C, so that it brings no C++
 * library into a program.
 */
#define _GNU_SOURCE /* NOLINT(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */
#include <dlfcn.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>

/* The operators have their names in the Itanium ABI. */
/* NOLINTBEGIN(misc-use-internal-linkage) */
#pragma GCC visibility push(default)
void* new_object(size_t size) __asm__("_Znwm");
void* new_array(size_t size) __asm__("_Znam");
void* new_aligned_object(size_t size, size_t alignment) __asm__("_ZnwmSt11align_val_t");
void* new_aligned_array(size_t size, size_t alignment) __asm__("_ZnamSt11align_val_t");
void* new_nothrow_object(size_t size, const void* tag) __asm__("_ZnwmRKSt9nothrow_t");
void* new_nothrow_array(size_t size, const void* tag) __asm__("_ZnamRKSt9nothrow_t");
void* new_nothrow_aligned_object(size_t size, size_t alignment,
                                 const void* tag) __asm__("_ZnwmSt11align_val_tRKSt9nothrow_t");
void* new_nothrow_aligned_array(size_t size, size_t alignment,
                                const void* tag) __asm__("_ZnamSt11align_val_tRKSt9nothrow_t");
void delete_object(void* block) __asm__("_ZdlPv");
void delete_array(void* block) __asm__("_ZdaPv");
void delete_aligned_object(void* block, size_t alignment) __asm__("_ZdlPvSt11align_val_t");
void delete_aligned_array(void* block, size_t alignment) __asm__("_ZdaPvSt11align_val_t");
void delete_sized_object(void* block, size_t size) __asm__("_ZdlPvm");
void delete_sized_array(void* block, size_t size) __asm__("_ZdaPvm");
void delete_sized_aligned_object(void* block, size_t size,
                                 size_t alignment) __asm__("_ZdlPvmSt11align_val_t");
void delete_sized_aligned_array(void* block, size_t size,
                                size_t alignment) __asm__("_ZdaPvmSt11align_val_t");
void delete_nothrow_object(void* block, const void* tag) __asm__("_ZdlPvRKSt9nothrow_t");
void delete_nothrow_array(void* block, const void* tag) __asm__("_ZdaPvRKSt9nothrow_t");
void delete_nothrow_aligned_object(void* block, size_t alignment,
                                   const void* tag) __asm__("_ZdlPvSt11align_val_tRKSt9nothrow_t");
void delete_nothrow_aligned_array(void* block, size_t alignment,
                                  const void* tag) __asm__("_ZdaPvSt11align_val_tRKSt9nothrow_t");
#pragma GCC visibility pop
/* NOLINTEND(misc-use-internal-linkage) */

/* Finds the operator that a caller would have had. Once malloc has failed, that one calls the new
 * handler and throws. A C program's plug-in may have its C++ library to itself. */
static void* find_hidden_operator(const char* name, const void* caller) {
  void* found = dlsym(RTLD_NEXT, name);
  Dl_info object;
  if (found == NULL && dladdr(caller, &object) != 0) {
    void* const plugin = dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (plugin != NULL) found = dlsym(plugin, name);
  }
  if (found == NULL) abort(); /* As an exception that nothing can catch would. */
  return found;
}

void* new_object(size_t size) {
  void* const block = malloc(size != 0 ? size : 1);
  if (block != NULL) return block;
  void* (*hidden)(size_t) = NULL;
  *(void**)&hidden = find_hidden_operator("_Znwm", __builtin_return_address(0));
  return hidden(size);
}

void* new_aligned_object(size_t size, size_t alignment) {
  void* const block = memalign(alignment, size != 0 ? size : 1);
  if (block != NULL) return block;
  void* (*hidden)(size_t, size_t) = NULL;
  *(void**)&hidden = find_hidden_operator("_ZnwmSt11align_val_t", __builtin_return_address(0));
  return hidden(size, alignment);
}

/* Whether the program has its own operator delete, which would get what malloc gives here. */
static bool is_delete_replaced(void) {
  static _Atomic enum { unknown, no, yes } answer;
  if (answer == unknown) {
    void (*const used)(void*) = delete_object;
    Dl_info theirs = {0};
    Dl_info ours = {0};
    dladdr(*(void* const*)&used, &theirs);
    dladdr((const void*)&answer, &ours);
    answer = theirs.dli_fbase == ours.dli_fbase ? no : yes;
  }
  return (bool)(answer == yes);
}

/* C cannot catch an exception, so these cannot call the operators above. */
static void* new_nothrow(const char* name, size_t size, const void* tag, const void* caller) {
  void* block = NULL;
  if (!is_delete_replaced()) block = malloc(size != 0 ? size : 1);
  if (block != NULL) return block;
  void* (*hidden)(size_t, const void*) = NULL;
  *(void**)&hidden = find_hidden_operator(name, caller);
  return hidden(size, tag);
}

static void* new_nothrow_aligned(const char* name, size_t size, size_t alignment, const void* tag,
                                 const void* caller) {
  void* block = NULL;
  if (!is_delete_replaced()) block = memalign(alignment, size != 0 ? size : 1);
  if (block != NULL) return block;
  void* (*hidden)(size_t, size_t, const void*) = NULL;
  *(void**)&hidden = find_hidden_operator(name, caller);
  return hidden(size, alignment, tag);
}

void* new_nothrow_object(size_t size, const void* tag) {
  return new_nothrow("_ZnwmRKSt9nothrow_t", size, tag, __builtin_return_address(0));
}

void* new_nothrow_array(size_t size, const void* tag) {
  return new_nothrow("_ZnamRKSt9nothrow_t", size, tag, __builtin_return_address(0));
}

void* new_nothrow_aligned_object(size_t size, size_t alignment, const void* tag) {
  return new_nothrow_aligned("_ZnwmSt11align_val_tRKSt9nothrow_t", size, alignment, tag,
                             __builtin_return_address(0));
}

void* new_nothrow_aligned_array(size_t size, size_t alignment, const void* tag) {
  return new_nothrow_aligned("_ZnamSt11align_val_tRKSt9nothrow_t", size, alignment, tag,
                             __builtin_return_address(0));
}

void delete_object(void* block) { free(block); }

void delete_aligned_object(void* block, size_t alignment) {
  (void)alignment;
  free(block);
}

/* As the standard says, the others call those above, which the program may have replaced. */

void* new_array(size_t size) { return new_object(size); }
void* new_aligned_array(size_t size, size_t alignment) {
  return new_aligned_object(size, alignment);
}
void delete_array(void* block) { delete_object(block); }
void delete_aligned_array(void* block, size_t alignment) {
  delete_aligned_object(block, alignment);
}

void delete_sized_object(void* block, size_t size) {
  (void)size;
  delete_object(block);
}

void delete_sized_array(void* block, size_t size) {
  (void)size;
  delete_array(block);
}

void delete_sized_aligned_object(void* block, size_t size, size_t alignment) {
  (void)size;
  delete_aligned_object(block, alignment);
}

void delete_sized_aligned_array(void* block, size_t size, size_t alignment) {
  (void)size;
  delete_aligned_array(block, alignment);
}

void delete_nothrow_object(void* block, const void* tag) {
  (void)tag;
  delete_object(block);
}

void delete_nothrow_array(void* block, const void* tag) {
  (void)tag;
  delete_array(block);
}

void delete_nothrow_aligned_object(void* block, size_t alignment, const void* tag) {
  (void)tag;
  delete_aligned_object(block, alignment);
}

void delete_nothrow_aligned_array(void* block, size_t alignment, const void* tag) {
  (void)tag;
  delete_aligned_array(block, alignment);
}
