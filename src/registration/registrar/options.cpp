#include "registration/registrar/options.hpp"

#include <pinpool/attachment.hpp>
#include <pinpool/cache.hpp>
#include <pinpool/registrar.hpp>

#include "core/option_values.hpp"

namespace pinpool {
namespace {

using core::fail_literal;
using core::OptionParser;

constexpr auto no_variable = OptionParser::Variable::none;

Result<Threads> parse_threads(std::string_view text) {
  const std::string word = core::folded(text);
  if (word == "caller") return Threads::caller;
  if (word == "any") return Threads::any;
  return fail_literal(Status::invalid_argument, "expected caller or any");
}

Result<Validation> parse_validation(std::string_view text) {
  const std::string word = core::folded(text);
  if (word == "strict") return Validation::strict;
  if (word == "relaxed") return Validation::relaxed;
  return fail_literal(Status::invalid_argument, "expected strict or relaxed");
}

Result<Monitor> parse_monitor(std::string_view text) {
  const std::string word = core::folded(text);
  if (word == "auto" || word == "automatic") return Monitor::automatic;
  if (word == "manual") return Monitor::manual;
  if (const auto on = core::parse_switch(word)) return *on ? Monitor::automatic : Monitor::off;
  return fail_literal(Status::invalid_argument, "expected auto, off or manual");
}

OptionParser parser_for(RegistrarOptions& options) {
  OptionParser parser;
  parser.add("max_piece", options.max_piece, core::parse_size, "(no limit)", no_variable)
      .add("overlap", options.overlap, core::parse_switch, "on", no_variable)
      .add("threads", options.threads, parse_threads, "caller", no_variable);
  return parser;
}

OptionParser parser_for(VerbsOptions& options) {
  OptionParser parser;
  parser.add("max_piece", options.max_piece, core::parse_size, "(the device's)", no_variable)
      .add("on_demand", options.on_demand, core::parse_preference<OnDemand>, "off", no_variable);
  return parser;
}

OptionParser parser_for(IoUringOptions& options) {
  OptionParser parser;
  parser.add("first_slot", options.first_slot, core::parse_count, "(own table)", no_variable)
      .add("slots", options.slots, core::parse_count, "(up to 16384)", no_variable)
      .add("max_piece", options.max_piece, core::parse_size, "1GiB", no_variable);
  return parser;
}

OptionParser parser_for(CudaOptions& options) {
  OptionParser parser;
  parser.add("device", options.device, core::parse_count, "(the current one)", no_variable)
      .add("max_piece", options.max_piece, core::parse_size, "(no limit)", no_variable);
  return parser;
}

OptionParser parser_for(CacheOptions& options) {
  OptionParser parser;
  parser.add("max_bytes", options.max_bytes, core::parse_size, "(no limit)")
      .add("max_entries", options.max_entries, core::parse_count, "65536")
      .add("leave_pinned", options.leave_pinned, core::parse_switch, "on")
      .add("validation", options.validation, parse_validation, "strict")
      .add("monitor", options.monitor, parse_monitor, "auto")
      .add("print_stats", options.print_stats, core::parse_switch, "off");
  return parser;
}

OptionParser parser_for(AttachOptions& options) {
  OptionParser parser;
  parser.add("lazy", options.lazy, core::parse_switch, "off", no_variable)
      .add("relaxed_ordering", options.relaxed_ordering, core::parse_switch, "off", no_variable);
  return parser;
}

}  // namespace

std::vector<core::ParameterGroup> registration::parameters() {
  return {core::list_parameters<CacheOptions>("cache", parser_for),
          core::list_parameters<AttachOptions>("attach", parser_for),
          core::list_parameters<RegistrarOptions>("callbacks", parser_for),
          core::list_parameters<VerbsOptions>("verbs", parser_for),
          core::list_parameters<IoUringOptions>("io_uring", parser_for),
          core::list_parameters<CudaOptions>("cuda", parser_for)};
}

PINPOOL_DEFINE_OPTIONS(RegistrarOptions)
PINPOOL_DEFINE_OPTIONS(VerbsOptions)
PINPOOL_DEFINE_OPTIONS(IoUringOptions)
PINPOOL_DEFINE_OPTIONS(CudaOptions)
PINPOOL_DEFINE_OPTIONS(CacheOptions)
PINPOOL_DEFINE_VARIABLES(CacheOptions)
PINPOOL_DEFINE_OPTIONS(AttachOptions)

}  // namespace pinpool
