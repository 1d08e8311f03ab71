#include "host/info.hpp"

#include "backends/cuda/ability.hpp"
#include "backends/io_uring/ability.hpp"
#include "backends/verbs/ability.hpp"
#include "backends/xpmem/ability.hpp"
#include "cache/monitor/monitor.hpp"
#include "host/abilities.hpp"
#include "host/parameters.hpp"
#include "mpi/mpi_installation.hpp"

namespace pinpool::cli {

InfoReport gather_info() {
  InfoReport report;
  report.groups = take_parameters();
  report.unknown_variables = unknown_variables(report.groups);
  report.abilities = {{"shared", describe_shared_pools()},
                      {"numa", describe_numa()},
                      {"hugepages", describe_huge_pages()},
                      {"memlock", describe_memlock()},
                      {"monitor", cache::describe_monitor()},
                      {"io_uring", uring::describe_ability()},
                      {"verbs", verbs::describe_ability()},
                      {"cma", describe_cma()},
                      {"xpmem", xpmem::describe_ability()},
                      {"cuda", cuda::describe_ability()},
                      {"mpi", describe_mpi()}};
  return report;
}

}  // namespace pinpool::cli
