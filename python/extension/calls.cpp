#include "calls.hpp"

#include <unistd.h>

#include <algorithm>

namespace pinpool::python {

void raise(const Error& error) {
  const nb::object exception =
      nb::module_::import_("pinpool._errors")
          .attr("from_status")(static_cast<int>(error.status()), nb::bytes(error.c_str()),
                               error.system_errno());
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  nb::raise_python_error();
}

void raise(Status status, std::string message) { raise(Error(status, std::move(message))); }

void take_gil(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // An exiting interpreter ends a daemon thread by unwinding it, which would abort the process.
    for (;;) ::pause();
  }
}

Wait::Wait(Seconds timeout) {
  constexpr double longest = 1e9;  // More would overflow the clock.
  if (!timeout || *timeout > longest) return;
  if (!(*timeout >= 0)) raise(Status::invalid_argument, "a timeout is None, or 0 seconds or more");
  remaining_ = std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(*timeout));
  end_ = Clock::now() + remaining_;
}

Timeout Wait::slice() const { return std::min<Timeout>(remaining_, std::chrono::milliseconds(50)); }

bool Wait::goes_on_after(Status status) {
  if (status != Status::timed_out && status != Status::interrupted) return false;
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  remaining_ = std::max<Timeout>(end_ - Clock::now(), Timeout::zero());
  return status == Status::interrupted || remaining_ > Timeout::zero();
}

}  // namespace pinpool::python
