#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

// Users and groups. Every id is as the caller's user namespace shows it.

namespace pinpool::os {

struct Credentials {
  uid_t user = 0;
  std::vector<gid_t> groups;  ///< the effective one, and the supplementary ones
  pid_t process = 0;          ///< of a peer, unless the caller's PID namespace does not show it
};

SysResult<Credentials> own_credentials();
/// Of whoever connected, last called listen(), or made the socket pair, as they were then.
SysResult<Credentials> peer_credentials(int socket);

/// False for the id under which a user namespace shows all the users that it does not map.
SysResult<bool> identifies_one_user(uid_t user);
SysResult<bool> identifies_one_group(gid_t group);
/// Differs between any two user namespaces that exist at the same time.
SysResult<std::uint64_t> user_namespace();

/// These give ENOENT for an unknown name.
SysResult<uid_t> user_named(const std::string& name);
SysResult<gid_t> group_named(const std::string& name);

}  // namespace pinpool::os
