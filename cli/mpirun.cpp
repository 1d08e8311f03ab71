#include "mpirun.hpp"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <system_error>
#include <vector>

#include "core/text.hpp"

namespace pinpool::cli {
namespace {

std::string find_plugins() {
  const std::filesystem::path folder =
      (std::filesystem::read_symlink("/proc/self/exe").parent_path() / PINPOOL_BIN_TO_PLUGINS)
          .lexically_normal();
  const std::string shown = core::quoted(folder.native());
  if (!exists(folder / "mca_mpool_pinpool.so") || !exists(folder / "mca_btl_pinpool.so")) {
    throw std::runtime_error(core::format(
        "the Open MPI plug-ins are not in {}; install libopenmpi-dev 4.1, and build pinpool with "
        "CMake, not pip",
        shown));
  }
  if (folder.native().find(':') != std::string::npos) {
    throw std::runtime_error(
        core::format("Open MPI cannot load plug-ins from {}, since that has a colon", shown));
  }
  return folder;
}

}  // namespace

void become_mpirun(std::span<char* const> arguments) {
  const char* const variable = "OMPI_MCA_mca_base_component_path";
  const char* const given = std::getenv(variable);
  // Open MPI stops at a folder that is missing, as ours may be on another host.
  const std::string path = given != nullptr
                               ? core::format("{}:{}", find_plugins(), given)
                               : core::format("SYSTEM_DEFAULT:{}:USER_DEFAULT", find_plugins());
  std::string program = "mpirun";
  std::vector<char*> words{program.data()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  // The ranks would inherit that this command ignores them.
  for (const int signal : {SIGPIPE, SIGXFSZ}) (void)std::signal(signal, SIG_DFL);
  if (::setenv(variable, path.c_str(), 1) == 0) ::execvp(program.c_str(), words.data());
  throw std::system_error(errno, std::generic_category(), "cannot run mpirun from the PATH");
}

}  // namespace pinpool::cli
