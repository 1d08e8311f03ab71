#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "os/descriptor.hpp"

namespace pinpool::os {

/// The same in every mount namespace, by whatever path the file is reached.
struct FileIdentity {
  bool operator==(const FileIdentity&) const = default;

  std::uint64_t device;
  std::uint64_t inode;
  std::uint64_t birth;  ///< since both numbers are reused; 0 if the file system does not tell
};

/// A file of any type, held without being opened, so that several steps concern the same one.
struct HeldFile {
  /// `flags` is 0 or O_NOFOLLOW.
  static SysResult<HeldFile> at(int directory, const char* path, int flags);
  /// Leads to this very file, whatever its name leads to by now. Needs /proc.
  [[nodiscard]] std::string path() const;

  Descriptor descriptor;
  mode_t mode = 0;
  uid_t owner = 0;
  FileIdentity identity{};
};

/// An flock on a directory, which needs no file of its own and ends with a killed holder.
/// No fork may happen while it is held.
class DirectoryLock {
 public:
  /// Does not wait: gives EWOULDBLOCK if it is taken.
  static SysResult<DirectoryLock> take(const HeldFile& directory);
  DirectoryLock(DirectoryLock&&) noexcept = default;
  DirectoryLock& operator=(DirectoryLock&&) = delete;
  ~DirectoryLock();

 private:
  explicit DirectoryLock(Descriptor directory) noexcept : directory_(std::move(directory)) {}

  Descriptor directory_;
};

}  // namespace pinpool::os
