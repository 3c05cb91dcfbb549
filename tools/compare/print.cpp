// Lowers one kernel for tools/compare-sources. It uses only public names, so that it builds with every commit.
//
//   print                                          gives each example's name and script
//   print EXAMPLE|FILE.tile [CONSTANT=VALUE...]    reads lines of "TARGET,SWITCH TO DISABLE,VARIANT", and gives the
//                                                  source, the launcher, the report and the error for each
//
// Each text ends with a zero byte.
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <tile/tile.hpp>

namespace {

using namespace tile;

constexpr unsigned seconds_until_hung = 120;

void give(const std::string& text) { std::cout << text << '\0' << std::flush; }

/// Kernels of different programs may have one name. The later ones get underscores after it.
std::map<std::string, PrimFunc> examples() {
  std::map<std::string, PrimFunc> all;
  for (const PrimFunc& kernel : registered_kernels()) {
    for (std::string name = kernel.name(); !all.emplace(name, kernel).second;) name += '_';
  }
  return all;
}

PrimFunc kernel_named(const std::string& name) {
  if (!name.ends_with(".tile")) return examples().at(name);
  std::ostringstream text;
  text << std::ifstream(name).rdbuf();
  return parse_kernel(text.str());
}

Module specialized(std::vector<std::string> words) {
  Arguments constants;
  for (std::string& word : std::span(words).subspan(1)) {
    const size_t equals = word.find('=');
    const std::string value = word.substr(equals + 1);
    word.resize(equals);
    constants.add(value == "true" || value == "false" ? Keyword(word.c_str(), value == "true")
                                                      : Keyword(word.c_str(), int64_t{std::stoll(value)}));
  }
  return {kernel_named(words[0]), constants};
}

/// A script is the one public way to ask for it.
Module general_variant(const Module& module) {
  const std::string stage = "stage specialized\n";
  std::string script = module.script();
  return parse_script(script.insert(script.find(stage) + stage.size(), "general_variant\n"));
}

void lower_as_asked(const std::vector<std::string>& words) {
  std::optional<Module> module;
  for (std::string target, disabled, variant; std::getline(std::cin, target, ',') &&
                                              std::getline(std::cin, disabled, ',') &&
                                              std::getline(std::cin, variant);) {
    alarm(seconds_until_hung);
    std::string source;
    std::string launcher;
    std::string report;
    std::string error;
    try {
      if (!module) module = specialized(words);
      PassContext context;
      if (!disabled.empty()) context.set(disabled, false);
      const Module lowered = lower(variant == "general" ? general_variant(*module) : *module, {target, context});
      source = print_source(lowered);
      report = lowered.report();
      if (Target(target).is_cuda()) launcher = lowered.inspect_source("launcher");
    } catch (const std::exception& thrown) {
      error = std::string(thrown.what()) + "\n";
    }
    for (const std::string& text : {source, launcher, report, error}) give(text);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    lower_as_asked({argv + 1, argv + argc});
    return 0;
  }
  for (const auto& [name, kernel] : examples()) {
    give(name);
    give(kernel.script());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
