#pragma once

#include <optional>
#include <utility>

#include "backends/cuda/driver.hpp"

namespace pinpool::cuda {

/// The GPU of that ordinal, or else that of the current context, or else the first. A Device is its
/// ordinal.
Result<Device> choose_device(const Driver& driver, std::optional<std::size_t> ordinal);

/// A context to work in. A primary one stays retained for as long as this lives; any other is its
/// creator's to keep alive. One that a child of fork inherits releases nothing.
class Context {
 public:
  /// Loads the driver, and retains the primary context of the GPU that choose_device gives.
  static Result<Context> primary(std::optional<std::size_t> ordinal);
  /// The same, but without an ordinal the thread's current context if it has one.
  static Result<Context> current_or_primary(std::optional<std::size_t> ordinal);
  /// The current context if it is on that GPU, and else the GPU's primary one.
  static Result<Context> on_device(Device device);

  Context(Context&& other) noexcept
      : driver_(other.driver_),
        handle_(other.handle_),
        device_(other.device_),
        retained_at_fork_depth_(std::exchange(other.retained_at_fork_depth_, std::nullopt)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  [[nodiscard]] const Driver& driver() const noexcept { return *driver_; }
  [[nodiscard]] ContextHandle handle() const noexcept { return handle_; }
  [[nodiscard]] Device device() const noexcept { return device_; }

 private:
  Context(const Driver& driver, ContextHandle handle, Device device) noexcept
      : driver_(&driver), handle_(handle), device_(device) {}

  const Driver* driver_;
  ContextHandle handle_;
  Device device_;
  std::optional<unsigned> retained_at_fork_depth_;
};

/// Makes a context current, and leaves the thread's as it was. Calls within it do not break another
/// thread's capture of a graph.
class ContextScope {
 public:
  ContextScope(const Driver& driver, ContextHandle context) noexcept;
  explicit ContextScope(const Context& context) noexcept
      : ContextScope(context.driver(), context.handle()) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  /// Entering fails once the driver has shut down, as it does while the process exits.
  explicit operator bool() const noexcept { return pushed_ == Code::success; }
  Result<> entered() const { return driver_.check(pushed_, "cannot make a CUDA context current"); }

 private:
  const Driver& driver_;
  Code pushed_;
  std::optional<CaptureMode> callers_capture_mode_;
};

/// Between any two of host and GPU memory. The bytes have arrived when it returns.
Result<> copy(const Context& context, void* to, const void* from, std::size_t size);

}  // namespace pinpool::cuda
