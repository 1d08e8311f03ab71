// Finding and running other programs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace pinpool::cli {

/// The folder of the libraries that this command has other programs load.
std::filesystem::path module_folder();
/// Prints a line of this command's on standard error, among those of the program that it starts.
void tell(std::string_view line);
bool is_executable(const std::filesystem::path& file);
/// Returns the file that execvp would run for `program`, if any.
std::optional<std::filesystem::path> find_on_path(const char* program);
/// Returns a null-terminated array of pointers into `texts`, as exec takes it.
std::vector<char*> pointers_to(std::vector<std::string>& texts);
/// Runs a program and returns its standard output, which is empty if it cannot be started. The
/// first word is its path. `variables` are NAME=VALUE, and override the inherited environment.
std::string output_of(std::vector<std::string> words, std::vector<std::string> variables = {});

}  // namespace pinpool::cli
