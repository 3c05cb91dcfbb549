// The command line of the driver and of tile-compile.
#pragma once

#include <string>
#include <vector>

#include "tile/support/error.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

struct DriverOptions {
  std::string output;
  std::string target;
  std::string kernel;
  std::string emit = "source";
  std::vector<std::string> constants;
  std::vector<std::string> targets;  // every --target, for an export
  std::vector<std::string> gradients;
  std::vector<std::string> overwrites;
  std::vector<std::string> pass_config;
  std::vector<std::string> timeline;
  bool no_line_directives = false;
  bool dump_passes = false;
  bool verify = false;
  bool list = false;
  bool verbose = false;
  bool help = false;
  bool version = false;

  // Only tile-compile takes these.
  std::vector<std::string> inputs;
  std::vector<std::string> compiler_flags;
  std::vector<std::string> forwarded;  // the driver's own, without --output_file

  /// The first thing wrong with the words. Reading goes on, so that a stale output is still found and removed.
  std::string mistake;
};

/// An option, with the one member that it sets.
struct DriverFlag {
  std::string_view name;
  std::string_view operand;
  std::string_view help;
  bool DriverOptions::*toggle = nullptr;
  std::string DriverOptions::*single = nullptr;
  std::vector<std::string> DriverOptions::*repeated = nullptr;
};

constexpr DriverFlag toggle_flag(std::string_view name, bool DriverOptions::*member, std::string_view help) {
  return {name, "", help, member};
}

inline constexpr DriverFlag driver_flags[] = {
    {"--output_file", "FILE", "where the output goes; - is standard output", {}, &DriverOptions::output},
    {"--target",
     "TARGET",
     "c (the default), cuda, \"cuda -arch=sm_90\", or JSON; an export takes several",
     {},
     &DriverOptions::target,
     &DriverOptions::targets},
    {"--kernel", "NAME", "the kernel, if not the first; for an export A,B, if not all", {}, &DriverOptions::kernel},
    {"--const",
     "NAME=VALUE",
     "a constant's value, or for an export N=1,2 or KERNEL.N=1,2; may be repeated",
     {},
     {},
     &DriverOptions::constants},
    {"--gradient", "KERNEL=OTHER", "an operator's gradient; may be repeated", {}, {}, &DriverOptions::gradients},
    {"--overwrites",
     "KERNEL",
     "an operator whose Outputs need no zeroing; may be repeated",
     {},
     {},
     &DriverOptions::overwrites},
    {"--pass-config", "KEY=VALUE", "sets a pass switch; may be repeated", {}, {}, &DriverOptions::pass_config},
    {"--emit", "VIEW", "what to print, from the list below", {}, &DriverOptions::emit},
    {"--timeline",
     "KEY=VALUE",
     "sets block, launch, capacity, runs, from or to for a timeline; may be repeated",
     {},
     {},
     &DriverOptions::timeline},
    toggle_flag("--no-line-directives", &DriverOptions::no_line_directives, "leaves #line out of the source"),
    toggle_flag("--dump-passes", &DriverOptions::dump_passes, "prints each pass's time and IR on standard error"),
    toggle_flag("--verify", &DriverOptions::verify, "first compares the simulated GPU program with the interpreter"),
    toggle_flag("--list", &DriverOptions::list, "prints the kernels' names"),
    toggle_flag("--verbose", &DriverOptions::verbose, "prints every diagnostic, and not only the first"),
    toggle_flag("--version", &DriverOptions::version, "prints tile's version"),
    toggle_flag("--help", &DriverOptions::help, "prints this")};

class OptionReader {
 public:
  explicit OptionReader(std::vector<std::string> words) : words_(std::move(words)) {}

  DriverOptions read() {
    bool only_inputs = false;
    while (next_ < words_.size()) {
      const std::string& word = words_[next_++];
      if (only_inputs || word == "-" || !word.starts_with('-')) {
        options_.inputs.push_back(word);
      } else if (word == "--") {
        only_inputs = true;
      } else if (word.starts_with("-I") || word.starts_with("-D")) {
        options_.compiler_flags.push_back(word.size() > 2 ? word : word + take_value(word));
      } else {
        read_flag(word);
      }
    }
    if (options_.list && options_.output.empty()) options_.output = "-";
    if (options_.output.empty()) refuse("--output_file is required; - is standard output");
    return options_;
  }

 private:
  void refuse(const std::string& mistake) {
    if (options_.mistake.empty()) options_.mistake = printable(mistake);
  }

  /// A following option is never taken as the value: it would be lost, or become a file's name.
  std::string take_value(const std::string& flag) {
    const bool present = next_ < words_.size() && !words_[next_].starts_with("--");
    std::string value = present ? words_[next_++] : "";
    if (value.empty()) refuse(flag + " needs a value");
    return value;
  }

  void read_flag(const std::string& word) {
    const std::string name = word.substr(0, word.find('='));
    const DriverFlag* flag = nullptr;
    for (const DriverFlag& known : driver_flags) flag = known.name == name ? &known : flag;
    if (flag == nullptr) return refuse("unknown option " + name + ". See --help");
    if (flag->toggle != nullptr) {
      if (name != word) return refuse(name + " takes no value");
      options_.*flag->toggle = true;
      return options_.forwarded.push_back(name);
    }
    const std::string value = name == word ? take_value(name) : word.substr(name.size() + 1);
    if (value.empty()) return refuse(name + " needs a value");
    if (flag->single != nullptr) options_.*flag->single = value;
    if (flag->repeated != nullptr) (options_.*flag->repeated).push_back(value);
    if (flag->single != &DriverOptions::output) options_.forwarded.push_back(name + "=" + value);
  }

  std::vector<std::string> words_;
  size_t next_ = 0;
  DriverOptions options_;
};

inline DriverOptions parse_options(int argc, const char* const* argv) {
  return OptionReader({argv + (argc > 0 ? 1 : 0), argv + argc}).read();
}

}  // namespace tile::detail
