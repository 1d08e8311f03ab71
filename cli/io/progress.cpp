#include "io/progress.hpp"

#include <unistd.h>

#include <iostream>

#include "core/text.hpp"

namespace pinpool::cli {

std::string rate_text(std::uint64_t bytes, std::chrono::duration<double> time) {
  const double seconds = std::max(time.count(), 1e-6);
  return core::size_text(static_cast<std::uint64_t>(static_cast<double>(bytes) / seconds)) + "/s";
}

Progress::Progress(bool quiet) : visible_(!quiet && ::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() { show(""); }

void Progress::show(const std::string& line) const {
  if (visible_) std::cerr << "\r" + line + "\033[K";
}

void Progress::tell(const std::string& line) const {
  show("");
  std::cerr << line + '\n';
}

void Progress::start(std::optional<std::uint64_t> total) {
  total_ = total;
  start_ = next_update_ = Clock::now();
  update(0);
}

void Progress::update(std::uint64_t bytes) {
  if (!visible_ || Clock::now() < next_update_) return;
  next_update_ = Clock::now() + std::chrono::milliseconds(100);
  std::string line = core::size_text(bytes);
  if (total_ && *total_ != 0 && bytes <= *total_) {
    line += core::format(" of {} ({}%)", core::size_text(*total_), bytes * 100 / *total_);
  }
  show(line + ", " + rate_text(bytes, elapsed()));
}

}  // namespace pinpool::cli
