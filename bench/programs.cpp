// Packaged programs with `pinpool run` and without.

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

struct Program {
  const char* key;
  const char* work;
  /// A shell command, in which $RUN is empty or `pinpool run`, and $MPIRUN is the launcher.
  const char* command;
  std::optional<double> time_target = 1.03;
};

constexpr std::array programs{
    Program{"gcc", "GCC compiles a regular expression",
            R"(echo 'bool f(char* s) { return std::regex_match(s, std::regex(s)); }' |
               $RUN g++ -O2 -include regex -x c++ -c -o /dev/null -)"},
    Program{"xz", "xz compresses Python's executable", "$RUN xz --threads=1 </usr/bin/python3"},
    Program{
        "sqlite", "SQLite stores and sorts large blobs",
        R"($RUN sqlite3 :memory: "create table t as select value, randomblob(value * value % 200000) b
               from generate_series(1, 2000); select sum(length(b)) from (select b from t order by b);")"},
    Program{"python", "Python parses and pickles modules",
            R"($RUN /usr/bin/python3 -c 'import ast, pathlib, pickle
for file in sorted(pathlib.Path(ast.__file__).parent.glob("*.py")):
    pickle.loads(pickle.dumps(ast.parse(file.read_bytes())))')"},
    Program{"numpy_small", "NumPy computes with arrays of 1 MB",
            R"($RUN /usr/bin/python3 -c 'import numpy
a = numpy.ones(125_000)
for _ in range(3000): a = (a * a + a) / 2')"},
    Program{"numpy_large", "NumPy computes with arrays of 100 MB",
            R"($RUN /usr/bin/python3 -c 'import numpy
a = numpy.ones(12_500_000)
for _ in range(10): a = (a * a + a) / 2')"},
    Program{"fork", "Python fills 1 GiB and forks 5 times",
            R"($RUN /usr/bin/python3 -c 'import os
a = b"x" * 2**30
for _ in range(5): os.wait() if os.fork() else os._exit(0)')",
            std::nullopt},
    Program{"lammps", "LAMMPS melts 32,000 atoms on two ranks",
            R"(sed 's/0 10 0 10 0 10/0 20 0 20 0 20/' /usr/share/lammps/examples/melt/in.melt |
               $MPIRUN -np 2 lmp -log none)"},
    Program{"lammps_small", "LAMMPS melts 256 atoms on two ranks, and communicates much",
            R"(sed 's/0 10 0 10 0 10/0 4 0 4 0 4/; s/^run.*/run 40000/; s/^thermo.*/thermo 1000/' \
               /usr/share/lammps/examples/melt/in.melt | $MPIRUN -np 2 lmp -log none)",
            0.95},
    Program{
        "hpcc", "HPCC on two ranks",
        R"(cd $(mktemp -d) && echo Process=32 >hpccmemf.txt && $MPIRUN -np 2 hpcc && rm -r "$PWD")"},
};

constexpr const char* on_this_host =
    " --allow-run-as-root --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1"
    " --mca osc ^ucx --mca btl self,";

struct Cost {
  double seconds;
  double mebibytes;  ///< the peak resident set of the largest process
};

Cost run_program(const Program& program, bool shares_malloc) {
  const std::string ours =
      fmt::format("{} mpirun --shared-malloc{}pinpool", PINPOOL_COMMAND, on_this_host);
  const std::string stock = fmt::format("{}{}vader", MPIRUN, on_this_host);
  const std::string script = fmt::format("exec >/dev/null; {}", program.command);
  const auto start = std::chrono::steady_clock::now();
  const pid_t shell = start_process([&] {
    ::setenv("RUN", shares_malloc ? PINPOOL_COMMAND " run" : "", 1);
    ::setenv("MPIRUN", (shares_malloc ? ours : stock).c_str(), 1);
    ::execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
    throw std::runtime_error("cannot start a shell");
  });
  int status = 0;
  rusage usage{};
  if (::wait4(shell, &status, 0, &usage) != shell || status != 0)
    throw std::runtime_error(fmt::format("cannot run {}", program.command));
  return {nanoseconds_since(start) / 1e9, static_cast<double>(usage.ru_maxrss) / 1024};
}

Row row_for(const Program& program, const char* key, const char* unit, double Cost::* figure,
            double target, int repetitions) {
  return {.key = fmt::format("program_{}_{}", key, program.key),
          .work = program.work,
          .unit = unit,
          .pinpool = [&program, figure] { return run_program(program, true).*figure; },
          .peer_name = "without",
          .peer = [&program, figure] { return run_program(program, false).*figure; },
          .target = program.time_target ? std::optional(target) : std::nullopt,
          .repetitions = repetitions};
}

}  // namespace

std::vector<Row> program_rows() {
  std::vector<Row> rows;
  for (const Program& program : programs) {
    rows.push_back(
        row_for(program, "time", "s", &Cost::seconds, program.time_target.value_or(0), 5));
    rows.push_back(row_for(program, "memory", "MiB", &Cost::mebibytes, 1.1, 1));
  }
  return rows;
}

}  // namespace bench
