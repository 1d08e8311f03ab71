#pragma once

#include <pinpool/result.hpp>

#include <string>
#include <string_view>

#include "pool/source.hpp"
#include "process/service.hpp"

namespace pinpool::pool {

/// A pool's name: a listening abstract socket. Every member holds the same one and admits joiners
/// through it, so the name lasts exactly as long as any member does. Each user has their own names.
class Name {
 public:
  explicit Name(std::string_view text);

  /// For a creator. Until serve(), others can neither create nor find the name.
  Result<> claim();
  /// For a joiner. Waits up to `timeout` for the name, and up to `patience` for an answer.
  Result<PoolFiles> fetch(Timeout timeout, Timeout patience);
  /// After either of those. `files` outlive this.
  Result<> serve(const PoolFiles& files);
  /// For a member that came by descriptor or by fork. Never fails the join: if no member answers
  /// promptly, this one takes the name once the others have let go of it.
  void take_part(const PoolFiles& files);

 private:
  /// One connection. `timed_out` means that a stopped member may have accepted it.
  Result<PoolFiles> ask(Timeout patience);
  void admit_joiners(const PoolFiles& files);

  std::string text_;
  std::string address_;
  uid_t user_;
  process::UninheritedDescriptor listener_;
  process::Watch joiners_;
  process::Ticker retry_;
};

}  // namespace pinpool::pool
