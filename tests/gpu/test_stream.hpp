#pragma once

#include <thread>

#include "gpu/support.hpp"
#include "support/movers.hpp"

namespace test {

/// A stream of the program's, in the context that is current at its creation. A host function
/// stands for a long kernel.
class TestStream {
 public:
  enum class Kind { non_blocking, blocking, legacy };

  explicit TestStream(Kind kind = Kind::non_blocking) {
    if (kind == Kind::legacy) return;
    must(driver().stream_create(&handle_, kind == Kind::blocking ? 0 : cuda::stream_non_blocking));
  }
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;
  ~TestStream() {
    go_on();
    const cuda::ContextScope scope(driver_, context_);
    EXPECT_CUDA(driver_.stream_synchronize(handle_), success);
    if (handle_ != nullptr) EXPECT_CUDA(driver_.stream_destroy(handle_), success);
  }

  [[nodiscard]] cuda::StreamHandle handle() const { return handle_; }
  [[nodiscard]] Stream stream() const { return Stream(handle_); }

  /// Keeps later work back for a while, so that whoever does not wait for it comes first.
  void dawdle() const {
    launch([](void*) { std::this_thread::sleep_for(100ms); }, nullptr);
  }
  /// Keeps later work back until go_on(). Whoever waits for it meanwhile fails the test.
  void stall() {
    launch(
        [](void* flag) {
          const auto is_raised = [flag] { return static_cast<std::atomic<bool>*>(flag)->load(); };
          EXPECT_TRUE(eventually(is_raised)) << "something has waited for a stalled stream";
        },
        &may_go_on_);
  }
  void go_on() { may_go_on_ = true; }
  void fill(std::span<std::byte> memory, int value) const {
    const cuda::ContextScope scope(driver(), context_);
    must(test_calls().set_async(cuda::device_pointer(memory.data()),
                                static_cast<unsigned char>(value), memory.size(), handle_));
  }
  void copy(std::span<std::byte> to, std::span<const std::byte> from) const {
    const cuda::ContextScope scope(driver(), context_);
    must(driver().copy_async(cuda::device_pointer(to.data()), cuda::device_pointer(from.data()),
                             from.size(), handle_));
  }
  void finish() {
    go_on();
    const cuda::ContextScope scope(driver(), context_);
    must(driver().stream_synchronize(handle_));
  }

  /// Runs `body` while this stream captures a graph, and expects that the capture stays valid.
  void capture(const std::function<void()>& body) const {
    must(test_calls().begin_capture(handle_, cuda::CaptureMode::global));
    body();
    void* graph = nullptr;
    EXPECT_CUDA(test_calls().end_capture(handle_, &graph), success);
  }

 private:
  void launch(cuda::HostFunction function, void* argument) const {
    const cuda::ContextScope scope(driver(), context_);
    must(driver().launch_host_function(handle_, function, argument));
  }

  const cuda::Driver& driver_ = driver();
  cuda::ContextHandle context_ = current_context();
  cuda::StreamHandle handle_ = nullptr;
  std::atomic<bool> may_go_on_ = false;
};

inline bool has_only(std::span<const std::byte> bytes, int value) {
  return std::ranges::all_of(
      bytes, [value](std::byte each) { return each == static_cast<std::byte>(value); });
}

}  // namespace test
