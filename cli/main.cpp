#include <CLI/CLI.hpp>

#include <csignal>
#include <iostream>

#include "core/text.hpp"
#include "demo.hpp"
#include "progress.hpp"
#include "transfer.hpp"

namespace pinpool::cli {
namespace {

constexpr int failed = 1;
constexpr int misused = 2;

struct Arguments {
  LinkOptions link;
  OpenOptions open;
  std::optional<std::string> file;
};

/// A flag whose value goes through the library's parser, as in an option string or a variable.
template <class Options>
void add_option(CLI::App& command, Options& options, const std::string& key, const char* type,
                const char* help) {
  const auto set = [&options, key](const std::string& value) {
    if (const auto done = options.set(key, value); !done) {
      throw CLI::ValidationError(std::string(done.error().message()));
    }
  };
  command.add_option_function<std::string>("--" + key, set, help)->type_name(type);
}

void add_pool_flags(CLI::App& command, PoolOptions& pool) {
  add_option(command, pool, "size", "SIZE", "The pool's size, if this side creates it (2MiB)");
  add_option(command, pool, "numa", "NODE", "A NUMA node's number, or interleave");
  add_option(command, pool, "huge-pages", "WHEN", "off, preferred or required");
  add_option(command, pool, "mlock", "SWITCH", "Lock the pool in memory: on or off");
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_pool_flags(command, arguments.link.pool);
  command.add_flag("-q,--quiet", arguments.link.quiet, "Show no progress and no summary");
  return command;
}

CLI::App& add_side(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App& command = add_command(app, name, help, arguments);
  command.add_option("NAME", arguments.link.pool.name, "The name that both sides use")->required();
  add_option(command, arguments.open, "timeout", "TIME",
             "How long to wait for the other side (forever)");
  return command;
}

LinkOptions link_options(Arguments& arguments) {
  arguments.open.read_environment().value();
  arguments.link.timeout = arguments.open.timeout.value_or(forever);
  return arguments.link;
}

void summarize(const char* verb, const Transferred& done, const Link& link) {
  if (link.is_quiet()) return;
  std::cerr << core::format("{} {} at {}, checksum {:016x}{}\n", verb, core::size_text(done.bytes),
                            rate_text(done.bytes, done.time), done.receiver_checksum,
                            done.path.empty() ? "" : ", by " + done.path);
}

void add_commands(CLI::App& app, Arguments& arguments) {
  auto& demo = add_command(app, "demo", "Carry a file to a second process, and time it", arguments);
  demo.add_option("FILE", arguments.file, "Without one, 128 MiB of random bytes");
  demo.callback([&] { run_demo(arguments.file, arguments.link); });

  auto& send = add_side(app, "send", "Send a file to `pinpool recv`", arguments);
  send.add_option("FILE", arguments.file, "- for standard input")->required();
  send.callback([&] {
    const Input input = Input::open(arguments.file.value_or(""));
    Link link(Link::Side::sender, link_options(arguments));
    summarize("sent", send_file(input, link), link);
  });

  auto& recv = add_side(app, "recv", "Receive a file from `pinpool send`", arguments);
  recv.add_option("-o,--output", arguments.file, "- for standard output")
      ->type_name("FILE")
      ->required();
  recv.callback([&] {
    Output output(arguments.file.value_or(""));
    Link link(Link::Side::receiver, link_options(arguments));
    summarize("received", receive_file(output, link), link);
  });
}

int run(int count, char** words) {
  CLI::App app("Shared memory pools that survive a crash.", "pinpool");
  app.set_version_flag("--version", version());
  app.require_subcommand(0, 1);
  Arguments arguments;
  add_commands(app, arguments);
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    // CLI11 repeats arguments as they were typed.
    const std::string text = error.what();
    const bool is_plain = std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
    std::cerr << "pinpool: " << (is_plain ? text : core::quoted(text)) << "\nSee --help.\n";
    return misused;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return misused;
}

}  // namespace
}  // namespace pinpool::cli

int main(int count, char** words) {
  // A reader that goes, or a file that is too large, is then an error with a message.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  try {
    return pinpool::cli::run(count, words);
  } catch (const std::exception& error) {
    std::cerr << "pinpool: " << error.what() << '\n';
    return pinpool::cli::failed;
  }
}
