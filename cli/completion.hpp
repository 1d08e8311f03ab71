#pragma once

#include <span>
#include <string>
#include <string_view>

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's
class App;
}

// The command's side of the scripts in shells/, which know nothing of its subcommands and flags.

namespace pinpool::cli {

inline constexpr std::string_view completion_command = "__complete";

/// What the last of the words after `pinpool` may become. They have no quotes or escapes left.
///
/// The first line is a kind, a tab, and the word's lead, such as "--numa=". Each further line is
/// what may follow the lead, a tab, and a description; the shell picks those that match. The kind
/// is "words", "keys" if no space should follow, or "files" if the names of files also fit.
std::string complete(const CLI::App& app, std::span<char* const> words);

}  // namespace pinpool::cli
