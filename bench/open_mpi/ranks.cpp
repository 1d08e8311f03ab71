// usage: mpirun -np 2 pinpool_bench_ranks own|alloc-mem SIZE...
// Prints the nanoseconds of a handover by MPI_Send and MPI_Recv, a line for each size. MPI's
// default handler ends the job at any error.

#include <mpi.h>

#include <iostream>
#include <string>

#include "../handover.hpp"

namespace bench {
namespace {

class AllocatedByMpi {
 public:
  explicit AllocatedByMpi(std::size_t size) {
    std::byte* start = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(size), MPI_INFO_NULL, static_cast<void*>(&start));
    bytes_ = {start, size};
    write_payload(bytes_, 0);
  }
  AllocatedByMpi(const AllocatedByMpi&) = delete;
  AllocatedByMpi& operator=(const AllocatedByMpi&) = delete;
  ~AllocatedByMpi() { MPI_Free_mem(bytes_.data()); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

template <class Memory>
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
  Memory out_;
  Memory in_;
};

template <class Memory>
void measure(std::span<char*> sizes) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto side = static_cast<unsigned>(rank);
  pin_to_processor(side);
  for (const char* text : sizes) {
    const std::size_t size = std::stoul(text);
    Messages<Memory> messages(1 - rank, size);
    const double time = time_handovers(side, size, messages);
    if (rank == 0) std::cout << time << '\n';
  }
}

}  // namespace
}  // namespace bench

int main(int count, char** words) {
  MPI_Init(&count, &words);
  try {
    if (count < 3) throw std::invalid_argument("it needs a kind of memory, and sizes");
    const std::span sizes(words + 2, words + count);
    if (std::string_view(words[1]) == "own") {
      bench::measure<bench::Buffer>(sizes);
    } else {
      bench::measure<bench::AllocatedByMpi>(sizes);
    }
  } catch (const std::exception& error) {
    std::cerr << "pinpool_bench_ranks: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
