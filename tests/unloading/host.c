/* usage: host PLUGIN
 * Unloads a plug-in that has linked the archive, in a thread that then ends. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Gives NULL, or what has gone wrong. */
static void* use_and_unload(void* path) {
  void* plugin = dlopen(path, RTLD_NOW);
  int (*use)(void) = NULL;
  if (plugin != NULL) *(void**)&use = dlsym(plugin, "use_pinpool");
  if (use == NULL) return "cannot load the plug-in";
  if (use() != 0) return "the plug-in cannot use pinpool";
  return dlclose(plugin) == 0 ? NULL : "dlclose has failed";
}

int main(int count, char** arguments) {
  if (count != 2) return 2;
  for (int round = 0; round < 3; ++round) {
    pthread_t thread;
    void* failure = "cannot start a thread";
    if (pthread_create(&thread, NULL, use_and_unload, arguments[1]) == 0)
      pthread_join(thread, &failure);
    if (failure != NULL) {
      puts(failure);
      return 1;
    }
    const pid_t child = fork();
    if (child == 0) _exit(0);
    int status = -1;
    if (waitpid(child, &status, 0) != child || status != 0) return 1;
  }
  return 0;
}
