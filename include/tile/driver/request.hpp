// What the options ask for, checked as far as is possible without the kernel.
#pragma once

#include <algorithm>
#include <vector>

#include "tile/data/keyword.hpp"
#include "tile/driver/options.hpp"
#include "tile/ir/script/words.hpp"
#include "tile/runtime/timeline.hpp"
#include "tile/support/numbers.hpp"
#include "tile/target/pass_context.hpp"
#include "tile/target/target.hpp"

namespace tile::detail {

struct ViewKind {
  std::string_view name;
  std::string_view subject;  // what may follow a colon
  std::string_view help;
};

inline constexpr ViewKind view_kinds[] = {
    {"source", "FUNCTION", "C or CUDA (the default)"},
    {"ptx", "FUNCTION", "what NVRTC makes of the CUDA"},
    {"header", "", "an export: the C declarations of the launchers"},
    {"launcher", "", "an export: C that launches the CUDA, and holds what NVRTC makes of it"},
    {"object", "", "an export: the launchers and all their code, built with $CC"},
    {"torch", "NAMESPACE", "an export: C++ that makes PyTorch operators of the object's kernels"},
    {"backend_config", "FUNCTION", "the compiler options of each launch"},
    {"script", "STAGE", "the IR: traced, specialized, legalized or optimized (the default)"},
    {"report", "", "layouts, instructions, vector widths, shared memory and fallbacks"},
    {"layout", "TILE", "an SVG picture of a tile that the report names"},
    {"timeline", "FORM",
     "runs the kernel on the GPU, and gives a block's timeline: json (the default), svg or summary"}};

struct ConstantSetting {
  std::string name;
  Keyword unnamed;

  /// It points into this.
  Keyword keyword() const {
    Keyword named = unnamed;
    named.name = name.c_str();
    return named;
  }
};

inline std::pair<std::string, std::string> split_setting(const std::string& setting, const char* usage) {
  const size_t equals = setting.find('=');
  if (equals == std::string::npos || equals == 0) fail({}, "{}, but got `{}`", usage, printable(setting));
  return {setting.substr(0, equals), setting.substr(equals + 1)};
}

inline ConstantSetting parse_constant(const std::string& setting) {
  const auto [name, value] = split_setting(setting, "--const takes NAME=VALUE");
  if (value == "true" || value == "false") return {name, {"", value == "true"}};
  const auto parsed = [&text = value](auto& number) {
    const auto [stop, error] = read_number(text.data(), text.data() + text.size(), number);
    return error == std::errc() && stop == text.data() + text.size();
  };
  if (int64_t integer = 0; parsed(integer)) return {name, {"", integer}};
  if (uint64_t large = 0; parsed(large)) return {name, {"", large}};
  if (double real = 0; parsed(real)) return {name, {"", real}};
  fail({}, "--const {}: the value must be a number such as 64 or 2.5, true or false", printable(setting));
}

using ConstantSettings = List<ConstantSetting>;

/// The values that one --const offers an export: N=1,2, or N:K=1:3,2:4 for constants that change together.
using ConstantChoice = List<ConstantSettings>;

inline ConstantChoice parse_choice(const std::string& setting) {
  const auto [left, right] = split_setting(setting, "--const takes NAME=VALUE");
  const List<std::string_view> names = split_text(left, ":");
  ConstantChoice choice;
  for (const std::string_view alternative : split_text(right, ", ")) {
    const List<std::string_view> values = split_text(alternative, ":");
    if (names.empty() || values.size() != names.size())
      fail({}, "--const {}: give one value for each name", printable(setting));
    ConstantSettings& together = choice.emplace_back();
    for (size_t i = 0; i < names.size(); ++i)
      together.push_back(parse_constant(formatted("{}={}", names[i], values[i])));
  }
  if (choice.empty()) fail({}, "--const {}: give a value", printable(setting));
  return choice;
}

/// `context` with the switches that --pass-config sets.
inline PassContext configured(PassContext context, const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const auto [key, value] = split_setting(setting, "--pass-config takes KEY=VALUE");
    context.set(key, value == "true" || value == "1");
    if (value != "true" && value != "1" && value != "false" && value != "0")
      fail({}, "--pass-config {}: the value must be true or false", printable(setting));
  }
  return context;
}

/// What --timeline sets.
struct TimelineRequest {
  TimelineOptions options{.runs = 3};  // the inputs are the driver's own, so runs that warm the caches harm nothing
  int64_t from = 0;
  int64_t to = 0;

  void set(const std::string& setting) {
    const auto [key, value] = split_setting(setting, "--timeline takes KEY=VALUE");
    const std::pair<std::string_view, int64_t*> known[] = {{"block", &options.block},
                                                           {"launch", &options.launch},
                                                           {"capacity", &options.capacity},
                                                           {"runs", &options.runs},
                                                           {"from", &from},
                                                           {"to", &to}};
    const auto* found =
        std::find_if(std::begin(known), std::end(known), [&name = key](const auto& one) { return one.first == name; });
    if (found == std::end(known)) {
      fail({}, "unknown key `{}` for --timeline. The valid ones are {}", printable(key),
           join(known, ", ", [](const auto& one) { return one.first; }));
    }
    const auto [stop, error] = read_number(value.data(), value.data() + value.size(), *found->second);
    if (error != std::errc() || stop != value.data() + value.size() || *found->second < 0)
      fail({}, "--timeline {}: the value must be a whole number such as 0 or 12", printable(setting));
  }
};

struct DriverRequest {
  /// Throws Error at the first option that is wrong.
  explicit DriverRequest(DriverOptions given) : options(std::move(given)) {
    if (!options.mistake.empty()) throw Error(options.mistake);
    target = resolve_target(options.target.empty() ? "c" : options.target);
    configured({}, options.pass_config);
    read_view();
    for (const std::string& setting : options.timeline) timeline.set(setting);
    if (!options.timeline.empty() && view != "timeline") fail({}, "--timeline needs --emit timeline");
    if ((timeline.from != 0 || timeline.to != 0) && subject != "svg")
      fail({}, "from and to choose the stretch that a picture enlarges. Use --emit timeline:svg");
    if (is_export()) {
      if (options.verify) fail({}, "--verify checks one specialisation for one target. Run it apart from the export");
      for (const std::string& setting : options.constants) choices.push_back(parse_choice(setting));
      for (const std::string& pair : options.gradients)
        gradients.push_back(split_setting(pair, "--gradient takes KERNEL=GRADIENT"));
      return;
    }
    if (!options.gradients.empty() || !options.overwrites.empty())
      fail({}, "--gradient and --overwrites are for an export. Add --emit torch:NAMESPACE");
    for (const std::string& setting : options.constants) constants.push_back(parse_constant(setting));
  }

  bool is_export() const { return view == "header" || view == "launcher" || view == "object" || view == "torch"; }

  DriverOptions options;
  Target target;
  ConstantSettings constants;
  List<ConstantChoice> choices;  // in their place, for an export
  List<std::pair<std::string, std::string>> gradients;
  std::string view;
  std::string subject;
  TimelineRequest timeline;

 private:
  void read_view() {
    view = options.emit.substr(0, options.emit.find(':'));
    if (view != options.emit) subject = options.emit.substr(view.size() + 1);
    const auto* kind = std::find_if(std::begin(view_kinds), std::end(view_kinds),
                                    [&](const ViewKind& known) { return known.name == view; });
    if (kind == std::end(view_kinds)) {
      fail({}, "unknown view `{}` for --emit. The valid ones are {}", printable(view),
           join(view_kinds, ", ", [](const ViewKind& known) { return known.name; }));
    }
    if (kind->subject.empty() && view != options.emit) fail({}, "--emit {} takes nothing after a colon", view);
    if (view == "torch" && subject.empty()) fail({}, "--emit torch needs the operators' namespace, as in torch:layers");
    if (view == "timeline" && !subject.empty() && subject != "json" && subject != "svg" && subject != "summary")
      fail({}, "unknown form `{}` of a timeline. The valid ones are json, svg, summary", printable(subject));
    if (view == "script" && !subject.empty() &&
        std::count(std::begin(stage_words), std::end(stage_words), subject) == 0)
      fail({}, "unknown stage `{}`. The valid ones are {}", printable(subject), join(stage_words, ", "));
  }
};

/// The lines of --help about the options and views.
inline std::string describe_options() {
  std::string text = "Options, as --flag VALUE or --flag=VALUE:\n";
  for (const DriverFlag& flag : driver_flags)
    text += formatted("  {:<27}{}\n", formatted("{} {}", flag.name, flag.operand), flag.help);
  text += "\nViews:\n";
  for (const ViewKind& kind : view_kinds) {
    const std::string subject = kind.subject.empty() ? "" : formatted("[:{}]", kind.subject);
    text += formatted("  {:<27}{}\n", std::string(kind.name) + subject, kind.help);
  }
  return text + "\nPass switches, which are true unless set to false:\n" +
         join(pass_switches, "", [](const PassSwitch& known) { return formatted("  {}\n", known.name); });
}

}  // namespace tile::detail
