// Finding and running other programs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace pinpool::cli {

/// The file that execvp would run.
std::optional<std::filesystem::path> find_on_path(const char* program);
/// The list that exec takes, with a null pointer last.
std::vector<char*> pointers_to(std::vector<std::string>& texts);
/// What a program prints on its standard output; nothing if it cannot be started. The first word is
/// its path. `variables` are NAME=VALUE, and override the inherited ones.
std::string output_of(std::vector<std::string> words, std::vector<std::string> variables = {});

}  // namespace pinpool::cli
