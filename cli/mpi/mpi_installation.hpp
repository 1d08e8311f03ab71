// The MPI whose mpirun is on the PATH, and whether the plug-ins suit it.
#pragma once

#include <pinpool/result.hpp>

#include <map>
#include <string>

namespace pinpool::cli {

/// Open MPI's parameters, such as "btl", by name.
using McaParameters = std::map<std::string, std::string>;

struct SuitableMpi {
  std::string description;
  /// Each as the job will have it, from flags, variables and files.
  McaParameters parameters;
  bool has_default_component_path = false;
  bool is_series_4 = false;
};

/// Gives `unsupported`, with the remedy, if they are missing or Open MPI could not load them there.
Result<std::string> find_plugin_folder();
/// Gives `not_found` if there is no mpirun, and `unsupported`, with the remedy, unless the plug-ins
/// in that folder were built for its MPI. `flags` are what mpirun's command line sets.
Result<SuitableMpi> inspect_mpi(const std::string& plugin_folder, const McaParameters& flags = {});
/// For `pinpool info`.
Result<std::string> describe_mpi();

}  // namespace pinpool::cli
