// usage: mpirun -np 2 pinpool_bench_ranks SIZE...
// Prints the nanoseconds of a handover by MPI_Send and MPI_Recv, a line for each size. MPI's
// default handler ends the job at any error.

#include <mpi.h>

#include <iostream>
#include <string>

#include "../handover.hpp"

namespace bench {
namespace {

class Messages {
 public:
  Messages(int other, std::size_t size)
      : other_(other), count_(static_cast<int>(size)), out_(size), in_(size) {}

  void send(const auto& write) {
    write(out_.bytes());
    MPI_Send(out_.bytes().data(), count_, MPI_BYTE, other_, 0, MPI_COMM_WORLD);
  }
  void receive(const auto& check) {
    MPI_Recv(in_.bytes().data(), count_, MPI_BYTE, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(in_.bytes());
  }

 private:
  int other_;
  int count_;
  Buffer out_;
  Buffer in_;
};

void measure(std::span<char*> sizes) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto side = static_cast<unsigned>(rank);
  pin_to_processor(side);
  for (const char* text : sizes) {
    const std::size_t size = std::stoul(text);
    Messages messages(1 - rank, size);
    const double time = time_handovers(side, size, messages);
    if (rank == 0) std::cout << time << '\n';
  }
}

}  // namespace
}  // namespace bench

int main(int count, char** words) {
  MPI_Init(&count, &words);
  try {
    bench::measure({words + 1, words + count});
  } catch (const std::exception& error) {
    std::cerr << "pinpool_bench_ranks: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
