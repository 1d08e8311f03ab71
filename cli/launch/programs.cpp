#include "launch/programs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <sstream>

#include "os/descriptor.hpp"

namespace pinpool::cli {

std::filesystem::path module_folder() {
  std::error_code error;
  const auto command = std::filesystem::read_symlink("/proc/self/exe", error);
  return (command.parent_path() / PINPOOL_BIN_TO_MODULES).lexically_normal();
}

void tell(std::string_view line) { fmt::print(stderr, "pinpool: {}\n", line); }

bool is_executable(const std::filesystem::path& file) {
  std::error_code error;
  return is_regular_file(file, error) && ::access(file.c_str(), X_OK) == 0;
}

std::optional<std::filesystem::path> find_on_path(const char* program) {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path file = std::filesystem::path(folder.empty() ? "." : folder) / program;
    if (is_executable(file)) return file;
  }
  return std::nullopt;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string output_of(std::vector<std::string> words, std::vector<std::string> variables) {
  // The inherited environment goes last, since getenv returns the first variable of a name.
  for (char* const* each = environ; *each != nullptr; ++each) variables.emplace_back(*each);

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const os::Descriptor reader(ends[0]);
  os::Descriptor writer(ends[1]);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
  // The child must not consume this command's standard input.
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = ::posix_spawn(&child, words.front().c_str(), &actions, nullptr,
                                  pointers_to(words).data(), pointers_to(variables).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {};
  writer = {};
  std::string output;
  std::array<char, 4096> part{};
  while (const ssize_t size = TEMP_FAILURE_RETRY(::read(reader.get(), part.data(), part.size()))) {
    if (size < 0) break;
    output.append(part.data(), static_cast<std::size_t>(size));
  }
  ::waitpid(child, nullptr, 0);
  return output;
}

}  // namespace pinpool::cli
