#include "harness/harness.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

namespace bench {
namespace {

void wait_for_worker() {
  int status = 0;
  if (::wait(&status) < 0 || status != 0) throw std::runtime_error("a worker failed");
}

}  // namespace

void pin_to_processor(unsigned index) {
  cpu_set_t allowed;
  ::sched_getaffinity(::getppid(), sizeof allowed, &allowed);
  for (std::size_t processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &allowed) || index-- != 0) continue;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(processor, &one);
    ::sched_setaffinity(0, sizeof one, &one);
    return;
  }
  throw std::runtime_error("the benchmarks need two processors");
}

pid_t start_process(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child != 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Not _exit, since iceoryx signs off and removes its files in static destructors.
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << "a worker failed: " << error.what() << '\n';
    std::exit(1);
  }
  std::exit(0);
}

double in_fresh_process(const std::function<double()>& measure) {
  const Shared<double> result;
  start_process([&] { *result = measure(); });
  wait_for_worker();
  return *result;
}

double run_threads(unsigned count, const std::function<double(unsigned)>& work) {
  std::atomic<double> sum = 0;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      pin_to_processor(index);
      sum += work(index);
    });
  }
  threads.clear();
  return sum / count;
}

double run(unsigned count, const std::function<double(unsigned)>& work, Workers workers) {
  if (workers == Workers::threads)
    return in_fresh_process([&] { return run_threads(count, work); });
  const Shared<std::atomic<double>> sum;
  for (unsigned index = 0; index < count; ++index) {
    start_process([&] {
      pin_to_processor(index);
      *sum += work(index);
    });
  }
  for (unsigned index = 0; index < count; ++index) wait_for_worker();
  return *sum / count;
}

}  // namespace bench
