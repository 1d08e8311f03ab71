/* Turns on UCX's memory hooks, as its registration cache does. They patch the code of madvise,
 * mmap, mremap and munmap, and pass each call on through syscall. */
#include <stdatomic.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>

static atomic_size_t unmapped;

static void count(ucm_event_type_t type, ucm_event_t* event, void* context) {
  (void)type;
  (void)context;
  unmapped += event->vm_unmapped.size;
}

__attribute__((constructor)) static void turn_on_hooks(void) {
  if (ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, count, NULL) != UCS_OK) abort();
}

/* NOLINTNEXTLINE(misc-use-internal-linkage) */
size_t bytes_that_ucx_saw_unmapped(void) { return unmapped; }
