#pragma once

#include <pinpool/export.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

// C++ structs change between releases. This tag puts the release into the linker's name of each
// function that takes or returns an Error or a Result, which includes all that create an object. So
// code that was compiled with another release's headers neither links nor loads.
#define PINPOOL_ABI_TAG "v" PINPOOL_JOIN_VERSION("_")

namespace pinpool {

/// The same values as the C interface's pinpool_status.
enum class Status : int {
  ok = 0,
  invalid_argument = 1,
  out_of_memory = 2,
  limit_reached = 3,
  not_found = 4,
  already_exists = 5,
  permission_denied = 6,
  unsupported = 7,
  peer_gone = 8,
  timed_out = 9,
  corrupt = 10,
  system_error = 11,
  busy = 12,
  interrupted = 13,
};

/// An expected failure. Copying one never allocates.
class PINPOOL_API __attribute__((abi_tag(PINPOOL_ABI_TAG))) Error {
 public:
  Error(Status status, std::string message, int system_errno = 0);
  /// Allocates nothing; `message` must last as long as the program.
  static Error from_literal(Status status, const char* message) noexcept;

  [[nodiscard]] Status status() const noexcept { return status_; }
  /// The errno of the system call that failed, or 0.
  [[nodiscard]] int system_errno() const noexcept { return system_errno_; }
  /// What was tried, why it failed and what would help.
  [[nodiscard]] std::string_view message() const noexcept { return message_.get(); }
  [[nodiscard]] const char* c_str() const noexcept { return message_.get(); }

 private:
  Error() = default;

  Status status_ = Status::ok;
  int system_errno_ = 0;
  std::shared_ptr<const char> message_;

  // The loader checks no version in a library that has none, and binds calls lazily. It binds this
  // pointer at load in any case.
  static const char release_marker;
  [[gnu::used, gnu::visibility("hidden")]] static constexpr const char* needs_release =
      &release_marker;
};

/// Thrown by Result::value(), and by nothing else.
class PINPOOL_API __attribute__((abi_tag(PINPOOL_ABI_TAG))) Exception : public std::exception {
 public:
  explicit Exception(Error error) noexcept : error_(std::move(error)) {}
  [[nodiscard]] const char* what() const noexcept override;
  [[nodiscard]] const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

/// A value or an Error: tl::expected, with a value() whose exception tells the cause.
template <class T = void>
class [[nodiscard, gnu::abi_tag(PINPOOL_ABI_TAG)]] Result : public tl::expected<T, Error> {
 public:
  using tl::expected<T, Error>::expected;

  decltype(auto) value() & {
    throw_on_error();
    if constexpr (!std::is_void_v<T>) return **this;
  }
  decltype(auto) value() const& {  // NOLINT(modernize-use-nodiscard): may be called to throw
    throw_on_error();
    if constexpr (!std::is_void_v<T>) return **this;
  }
  T value() && {
    throw_on_error();
    if constexpr (!std::is_void_v<T>) return std::move(**this);
  }

  [[nodiscard]] Status status() const noexcept {
    return this->has_value() ? Status::ok : this->error().status();
  }

 private:
  void throw_on_error() const {
    if (!this->has_value()) throw Exception(this->error());
  }
};

}  // namespace pinpool
