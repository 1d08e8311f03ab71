#pragma once

#include <dlfcn.h>

namespace pinpool::os {

/// Fills function pointers from a library that dlopen has given.
class SymbolFinder {
 public:
  /// With a version, a symbol must have that one, unless its call names another.
  explicit SymbolFinder(void* library, const char* version = nullptr) noexcept
      : library_(library), version_(version) {}

  template <class Function>
  void operator()(Function*& function, const char* name, const char* version = nullptr) noexcept {
    if (version == nullptr) version = version_;
    function = reinterpret_cast<Function*>(version != nullptr ? ::dlvsym(library_, name, version)
                                                              : ::dlsym(library_, name));
    if (function == nullptr) missing_ = name;
  }
  /// One of the names that were not found, or null.
  [[nodiscard]] const char* missing() const noexcept { return missing_; }

 private:
  void* library_;
  const char* version_;
  const char* missing_ = nullptr;
};

}  // namespace pinpool::os
