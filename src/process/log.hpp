#pragma once

#include <pinpool/log.hpp>

#include <string>

#include "core/error.hpp"

namespace pinpool::process {

bool is_logged(LogLevel level) noexcept;
void write_log(LogLevel level, const std::string& line);

/// Pass users' text through core::quoted. A line for which there is no memory is lost.
template <class... Args>
[[gnu::cold]] void log(LogLevel level, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) noexcept {
  if (!is_logged(level)) return;
  (void)core::guarded([&]() -> Result<> {
    write_log(level, core::format(pattern, arguments...));
    return {};
  });
}

}  // namespace pinpool::process
