// Starting programs with pinpool's libraries preloaded.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace pinpool::cli {

/// Sets the environment so that programs preload a library first, and gives the names of the
/// variables that the loader needs. Throws if the path does not suit it.
std::vector<std::string> preload(const std::filesystem::path& library);

/// Sets the environment so that programs preload the library that puts pinpool's handlers of fork
/// first. Gives whether LD_PRELOAD has only its full path, and so may be passed to other hosts.
bool preload_fork_handlers();

/// Sets the environment so that programs preload the library that serves malloc, and gives the
/// names of the variables that they need. Any of `words` may name such a program. Throws if the
/// library is missing, or its option is not valid.
std::vector<std::string> preload_shared_malloc(std::span<const std::string> words);

/// Replaces this process with a program that preloads that library. `words` is not empty. If that
/// fails, it says why and gives a shell's exit status for the cause.
int run_with_shared_malloc(std::span<char* const> words);

}  // namespace pinpool::cli
