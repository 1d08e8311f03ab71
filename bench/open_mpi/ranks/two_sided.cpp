// Work with sends and receives.

#include <vector>

#include "open_mpi/ranks/ranks.hpp"

namespace bench {
namespace {

int other_rank() { return 1 - own_rank(); }

class Messages {
 public:
  Messages(std::string_view memory, std::size_t size)
      : count_(static_cast<int>(size)), out_(memory, size), in_(memory, size) {}

  void send(const auto& write) {
    write(out_.bytes());
    MPI_Send(out_.bytes().data(), count_, MPI_BYTE, other_, 0, MPI_COMM_WORLD);
  }
  void receive(const auto& check) {
    MPI_Recv(in_.bytes().data(), count_, MPI_BYTE, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(in_.bytes());
  }
  void exchange(std::uint64_t number) {
    write_payload(out_.bytes(), number);
    MPI_Sendrecv(out_.bytes().data(), count_, MPI_BYTE, other_, 0, in_.bytes().data(), count_,
                 MPI_BYTE, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_payload(in_.bytes(), number);
  }

 private:
  int other_ = other_rank();
  int count_;
  RankMemory out_;
  RankMemory in_;
};

/// Messages from rank 1 to rank 0 that are under way together, each in bytes of its own.
class Burst {
 public:
  Burst(std::string_view memory, std::size_t size, std::size_t count)
      : size_(size), memory_(memory, size * count), requests_(count) {}

  void write() {
    ++number_;
    if (is_sender_) write_payload(memory_.bytes(), number_);
  }
  void start() {
    for (std::size_t index = 0; index < requests_.size(); ++index) {
      std::byte* bytes = &memory_.bytes()[index * size_];
      const int count = static_cast<int>(size_);
      if (is_sender_) {
        MPI_Isend(bytes, count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests_[index]);
      } else {
        MPI_Irecv(bytes, count, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests_[index]);
      }
    }
  }
  void finish() {
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    if (!is_sender_) check_payload(memory_.bytes(), number_);
  }

 private:
  bool is_sender_ = own_rank() == 1;
  std::size_t size_;
  RankMemory memory_;
  std::vector<MPI_Request> requests_;
  std::uint64_t number_ = 0;
};

}  // namespace

double time_handover(std::string_view memory, std::size_t size) {
  Messages messages(memory, size);
  return time_handovers(static_cast<unsigned>(own_rank()), size, messages);
}

double time_both_ways(std::string_view memory, std::size_t size) {
  Messages messages(memory, size);
  const std::size_t exchanges = moves_per_pass(size);
  std::uint64_t number = 0;
  Barrier alone;
  return time_passes(exchanges, alone, 1, [&] {
    for (std::size_t turn = 0; turn < exchanges; ++turn) messages.exchange(++number);
  });
}

double time_rate(std::string_view memory, std::size_t size) {
  constexpr std::size_t count = 64;
  Burst burst(memory, size, count);
  const std::size_t bursts = moves_per_pass(size) / 8;
  Barrier alone;
  return time_passes(bursts * count, alone, 1, [&] {
    for (std::size_t turn = 0; turn < bursts; ++turn) {
      burst.write();
      burst.start();
      burst.finish();
      MPI_Barrier(MPI_COMM_WORLD);
    }
  });
}

double time_overlap(std::string_view memory, std::size_t size) {
  constexpr double computing_ns = 5e6;
  Burst burst(memory, size, std::max<std::size_t>(256_KiB / size, 1));
  std::array<double, passes> times{};
  for (double& time : times) {
    burst.write();
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    burst.start();
    while (own_rank() == 1 && nanoseconds_since(start) < computing_ns) {
    }
    burst.finish();
    time = nanoseconds_since(start);
  }
  return median_after_warm_up(times);
}

}  // namespace bench
