#pragma once

// How the library is called from Python: errors become exceptions, and waits let go of the GIL.

#include <nanobind/nanobind.h>
#include <pinpool/pinpool.hpp>

#include <map>
#include <optional>
#include <string>

namespace pinpool::python {

namespace nb = nanobind;

/// Raises the class that pinpool._errors has for its status.
[[noreturn]] void raise(const Error& error);
[[noreturn]] void raise(Status status, std::string message);

template <class T>
T value_of(Result<T> result) {
  if (!result) raise(result.error());
  return std::move(result).value();
}

using OptionTexts = std::map<std::string, std::string>;

template <class Options>
Options options_from(const OptionTexts& texts) {
  Options options;
  for (const auto& [key, text] : texts) value_of(options.set(key, text));
  return options;
}

void take_gil(PyThreadState* thread) noexcept;

/// `call` neither throws nor touches Python.
template <class Call>
auto without_gil(const Call& call) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = call();
  take_gil(thread);
  return result;
}

/// In seconds; none means for ever.
using Seconds = std::optional<double>;

/// Cuts a wait into slices, between which Python handles signals.
class Wait {
 public:
  explicit Wait(Seconds timeout);

  [[nodiscard]] Timeout slice() const;
  /// Whether a call that gave this should be made again. Raises what a signal's handler raises.
  [[nodiscard]] bool goes_on_after(Status status);

 private:
  using Clock = std::chrono::steady_clock;

  Timeout remaining_ = forever;
  Clock::time_point end_ = Clock::time_point::max();
};

}  // namespace pinpool::python
