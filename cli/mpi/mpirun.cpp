#include "mpi/mpirun.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <sstream>
#include <system_error>
#include <vector>

#include "core/error.hpp"
#include "launch/preloading.hpp"
#include "launch/programs.hpp"
#include "mpi/mpi_installation.hpp"

namespace pinpool::cli {
namespace {

constexpr const char* component_path = "mca_base_component_path";
constexpr const char* older_component_path = "mca_component_path";
constexpr std::string_view variable_prefix = "OMPI_MCA_";

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// An MCA parameter on mpirun's command line. Its value is `*word` from `value_begin` on.
struct Setting {
  std::string name;
  std::string* word;
  std::size_t value_begin = 0;

  [[nodiscard]] std::string value() const { return word->substr(value_begin); }
};

std::vector<Setting> find_settings(std::vector<std::string>& words) {
  std::vector<Setting> settings;
  for (std::size_t index = 0; index + 1 < words.size(); ++index) {
    // Each flag may have one dash or two.
    const std::string flag = words[index].substr(words[index].starts_with("--") ? 1 : 0);
    std::string& next = words[index + 1];
    const std::size_t equals = next.find('=');
    if ((flag == "-mca" || flag == "-gmca") && index + 2 < words.size()) {
      settings.push_back({next, &words[index + 2]});
    } else if (flag == "-x" && next.starts_with(variable_prefix) && equals != std::string::npos) {
      settings.push_back(
          {next.substr(0, equals).substr(variable_prefix.size()), &next, equals + 1});
    } else if (flag == "-am" || flag == "-tune") {
      settings.push_back(
          {flag == "-am" ? "mca_base_param_file_prefix" : "mca_base_envar_file_prefix", &next});
    }
  }
  return settings;
}

/// Inserts the folder `ours` into a search path, after the leading folders that exist. Open MPI
/// stops at the first missing folder, and ours may be missing on another host.
std::string with_folder(const std::string& path, const std::string& ours) {
  std::vector<std::string> folders = split(path, ':');
  const auto is_there = [](const std::string& folder) {
    std::error_code error;
    return folder == "SYSTEM_DEFAULT" || folder == "SYS_DEFAULT" ||
           std::filesystem::is_directory(folder, error);
  };
  folders.insert(std::ranges::find_if_not(folders, is_there), ours);
  return fmt::to_string(fmt::join(folders, ":"));
}

/// Whether an MCA selection includes `component`. A selection is empty for all components, a list
/// of those to use, or ^ and a list of those to leave out.
bool selects(const std::string& selection, const char* component) {
  if (selection.empty()) return true;
  const bool excludes = selection.starts_with('^');
  const std::vector<std::string> names = split(selection.substr(excludes ? 1 : 0), ',');
  return (std::ranges::find(names, component) != names.end()) != excludes;
}

void tell_if_unused(const McaParameters& parameters) {
  struct Need {
    const char* parameter;
    const char* component;
    const char* work;
  };
  for (const Need need :
       {Need{"pml", "ob1", "carry messages"}, Need{"btl", "pinpool", "carry messages"},
        Need{"mpool", "pinpool", "serve MPI_Alloc_mem"}}) {
    const std::string& selection = parameters.at(need.parameter);
    if (selects(selection, need.component)) continue;
    return tell(
        core::format("Open MPI's parameter {} is {}, so pinpool will not {}; let it select {}",
                     need.parameter, core::quoted(selection), need.work, need.component));
  }
}

/// Adds the plug-ins to mpirun's arguments and environment, or gives the reason why they do not
/// suit this MPI.
Result<SuitableMpi> add_plugins(const std::string& folder, std::vector<std::string>& words) {
  const std::vector<Setting> settings = find_settings(words);
  McaParameters flags;
  for (const Setting& each : settings) flags[each.name] = each.value();
  auto mpi = inspect_mpi(folder, flags);
  if (!mpi) return mpi;

  tell_if_unused(mpi->parameters);
  // A path on the command line overrides the environment variable, so it needs our folder too.
  for (const Setting& each : settings) {
    if (each.name == component_path || each.name == older_component_path)
      each.word->replace(each.value_begin, std::string::npos, with_folder(each.value(), folder));
  }
  // SYSTEM_DEFAULT and USER_DEFAULT stand for each host's own folders.
  const std::string path = mpi->has_default_component_path ? "SYSTEM_DEFAULT:USER_DEFAULT"
                                                           : mpi->parameters.at(component_path);
  if (mpi->is_series_4) {
    // Rank osc/rdma below osc/sm, whose atomics take a quarter of the time on a window that Open
    // MPI allocates.
    ::setenv("OMPI_MCA_osc_rdma_priority", "99", 0);
  } else {
    // PMIx complains about Open MPI's folders unless its own component path is set.
    ::setenv("PMIX_MCA_mca_base_component_path", "", 0);
  }
  // The parameter's older name would take precedence, and `path` already has its value.
  ::unsetenv((std::string(variable_prefix) + older_component_path).c_str());
  const std::string variable = std::string(variable_prefix) + component_path;
  if (::setenv(variable.c_str(), with_folder(path, folder).c_str(), 1) != 0) throw std::bad_alloc();
  return mpi;
}

/// Has Open MPI pass the variables to other hosts too, for each program of the job.
void forward(const std::vector<std::string>& variables, std::vector<std::string>& words) {
  for (auto at = words.begin(); at != words.end(); at = std::find(at, words.end(), ":")) {
    ++at;
    for (const std::string& name : variables) at = words.insert(at, {"-x", name});
  }
}

/// Puts `libraries` first wherever a flag of Open MPI's or MPICH's replaces LD_PRELOAD.
void keep_preloaded(const std::string& libraries, std::vector<std::string>& words) {
  const std::string name = "LD_PRELOAD";
  for (std::size_t index = 0; index + 2 < words.size(); ++index) {
    const std::string flag = words[index].substr(words[index].starts_with("--") ? 1 : 0);
    if (flag != "-x" && flag != "-env" && flag != "-genv") continue;
    if (words[index + 1].starts_with(name + '=')) {
      words[index + 1].insert(name.size() + 1, libraries + ':');
    } else if (flag != "-x" && words[index + 1] == name) {
      words[index + 2].insert(0, libraries + ':');
    }
  }
}

std::string preloaded_libraries() {
  const char* const list = std::getenv("LD_PRELOAD");
  return list != nullptr ? list : "";
}

/// Preloads the PMPI library if it suits the MPI. The ranks find each other by the job's name.
bool add_pmpi_library(bool shares_malloc, std::span<const std::string> words) {
  const auto library = find_pmpi_library();
  if (!library) return false;
  preload(*library);
  if (shares_malloc) preload_shared_malloc(words);
  std::random_device random;
  ::setenv("PINPOOL_MPI_JOB", core::format("{:08x}{:08x}", random(), random()).c_str(), 1);
  return true;
}

}  // namespace

void become_mpirun(std::span<char* const> arguments) {
  std::vector<std::string> words{"mpirun"};
  const bool shares_malloc = arguments.front() == std::string_view("--shared-malloc");
  words.insert(words.end(), arguments.begin() + (shares_malloc ? 1 : 0), arguments.end());
  const std::size_t users_length = preloaded_libraries().size();
  const auto folder = find_plugin_folder();
  const auto mpi = folder ? add_plugins(*folder, words) : core::Failure(folder.error());
  if (mpi && shares_malloc) {
    forward(preload_shared_malloc(words), words);
  } else if (mpi) {
    // Open MPI refuses -x beside that parameter.
    if (preload_fork_handlers() && mpi->parameters.at("mca_base_env_list").empty())
      forward({"LD_PRELOAD"}, words);
  } else if (add_pmpi_library(shares_malloc, words)) {
    tell(core::format("this job gets only pinpool's collectives: {}", mpi.error().message()));
  } else if (folder && mpi.status() != Status::not_found) {
    tell(core::format("this job runs without pinpool: {}", mpi.error().message()));
  } else {
    throw std::runtime_error(std::string(mpi.error().message()));
  }
  if (const std::string all = preloaded_libraries(); all.size() > users_length)
    keep_preloaded(all.substr(0, all.size() - users_length - (users_length != 0 ? 1 : 0)), words);
  ::execvp("mpirun", pointers_to(words).data());
  throw std::system_error(errno, std::generic_category(), "cannot run mpirun from the PATH");
}

}  // namespace pinpool::cli
