// The command of a pip build that lacks CLI11, nlohmann-json or liburing. It has only `hold`, which
// the Python package runs, and takes each option of a pool as a flag.

#include <pinpool/pinpool.hpp>

#include <csignal>
#include <iostream>
#include <span>
#include <stdexcept>
#include <tuple>

#include "core/option_values.hpp"
#include "core/text.hpp"
#include "holding.hpp"
#include "output.hpp"

namespace pinpool::cli {
namespace {

constexpr int failed = 1;
constexpr int misused = 2;

constexpr std::string_view usage =
    "usage: pinpool hold [--KEY VALUE | --option KEY=VALUE]... NAME\n"
    "This build has only that command. For the others, install a wheel, or install libcli11-dev,\n"
    "nlohmann-json3-dev and liburing-dev and build the package again.\n";

struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::pair<std::string_view, std::string_view> key_and_value(std::string_view pair) {
  const std::size_t equals = pair.find('=');
  if (equals == std::string_view::npos) throw Misuse(core::quoted(pair) + " has no value");
  return {pair.substr(0, equals), pair.substr(equals + 1)};
}

void set_option(PoolOptions& options, std::string_view key, std::string_view value) {
  if (key == "option") std::tie(key, value) = key_and_value(core::unquoted(value));
  if (const auto done = options.set(key, core::unquoted(value)); !done) {
    throw Misuse(done.error().c_str());
  }
}

PoolOptions parse_hold(std::span<char* const> words) {
  PoolOptions options;
  std::optional<std::string> name;
  bool takes_flags = true;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const std::string_view word = words[index];
    if (!takes_flags || !word.starts_with("--")) {
      if (name) throw Misuse("hold takes one NAME");
      name = core::unquoted(word);
    } else if (word == "--") {
      takes_flags = false;
    } else if (word.find('=') == std::string_view::npos && index + 1 < words.size()) {
      set_option(options, word.substr(2), words[++index]);
    } else {
      const auto [flag, value] = key_and_value(word);
      set_option(options, flag.substr(2), value);
    }
  }
  if (!name) throw Misuse("NAME is required");
  options.name = name;
  return options;
}

void run(std::span<char* const> words) {
  if (words.size() < 2) throw Misuse("a command is required");
  const std::string_view command = words[1];
  const std::string_view last = words.back();
  if (last == "--help" || last == "-h") {
    print(usage);
  } else if (command == "--version") {
    print(core::format("{}\n", version()));
  } else if (command == "hold") {
    hold_pool(parse_hold(words.subspan(2)));
  } else {
    throw Misuse(core::quoted(command) + " is not in this build");
  }
}

}  // namespace
}  // namespace pinpool::cli

int main(int count, char** words) {
  // A reader that goes, or a file that is too large, is then an error with a message.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  try {
    pinpool::cli::run(std::span(words, words + count));
    return 0;
  } catch (const pinpool::cli::Misuse& error) {
    std::cerr << "pinpool: " << error.what() << '\n' << pinpool::cli::usage;
    return pinpool::cli::misused;
  } catch (const std::exception& error) {
    std::cerr << "pinpool: " << error.what() << '\n';
    return pinpool::cli::failed;
  }
}
