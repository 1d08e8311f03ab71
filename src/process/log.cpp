#include "process/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <tuple>

#include "core/option_values.hpp"
#include "process/fork.hpp"

namespace pinpool::process {
namespace {

constexpr std::array<std::string_view, 4> level_names{"off", "warning", "info", "debug"};

void print(void* /*context*/, LogLevel level, const char* line) {
  const std::string_view name = level_names.at(static_cast<std::size_t>(level));
  // Not through stdio, whose lock a thread may hold while it calls the library.
  const std::string text = core::format("pinpool[{}] {}: {}\n", ::getpid(), name, line);
  std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
}

LogLevel level_from_environment() {
  const char* value = ::secure_getenv("PINPOOL_LOG");
  if (value == nullptr) return LogLevel::off;
  const std::string word = core::folded(value);
  if (word.empty()) return LogLevel::off;
  const auto* name = std::ranges::find(level_names, word == "warn" ? "warning" : word);
  if (name != level_names.end()) return static_cast<LogLevel>(name - level_names.begin());
  print(nullptr, LogLevel::warning,
        core::format("PINPOOL_LOG is {}; expected off, warning, info or debug", core::quoted(value))
            .c_str());
  return LogLevel::warning;
}

struct Sink {
  LogLevel level;
  LogCallback callback;
  void* context;
};

// Guarded by the StateLock. Empty until the variable is read.
constinit std::optional<Sink> sink;

}  // namespace

bool is_logged(LogLevel level) noexcept {
  // The sink would write to descriptors that are not the program's.
  if (os::has_own_descriptor_table) return false;
  const StateLock lock;
  (void)core::guarded([]() -> Result<> {
    if (!sink) sink = Sink{level_from_environment(), print, nullptr};
    return {};
  });
  return sink && level <= sink->level;
}

void write_log(LogLevel level, const std::string& line) {
  const StateLock lock;
  if (sink && level <= sink->level) sink->callback(sink->context, level, line.c_str());
}

}  // namespace pinpool::process

void pinpool::set_log_callback(LogLevel level, LogCallback callback, void* context) noexcept {
  const process::StateLock lock;
  process::sink.reset();
  if (callback != nullptr) process::sink = process::Sink{level, callback, context};
}
