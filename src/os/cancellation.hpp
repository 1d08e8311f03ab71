#pragma once

#include <pthread.h>

namespace pinpool::os {

/// Holds off pthread_cancel for its scope. A cancellation unwinds the stack, which would abort the
/// process in a noexcept function, or leave a change half done.
class NoCancel {
 public:
  NoCancel() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  NoCancel(const NoCancel&) = delete;
  NoCancel& operator=(const NoCancel&) = delete;
  ~NoCancel() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

/// Acts on a pending cancellation. No function of the library's on the stack may be noexcept.
inline void cancellation_point() { ::pthread_testcancel(); }

}  // namespace pinpool::os
