// Reads, prints and merges the JSON of a BackendConfig.
#pragma once

#include <vector>

#include "tile/support/json.hpp"
#include "tile/target/backend_config.hpp"

namespace tile::detail {

struct BackendCompiler {
  std::string_view backend;
  std::string_view key;
  BackendConfig::Options BackendConfig::*options;
};

inline constexpr BackendCompiler backend_compilers[] = {{"c", "cc", &BackendConfig::cc},
                                                        {"cuda", "nvrtc", &BackendConfig::nvrtc}};

inline const BackendCompiler& find_backend_compiler(std::string_view backend) {
  for (const BackendCompiler& compiler : backend_compilers) {
    if (compiler.backend == backend) return compiler;
  }
  fail({}, "unknown key `{}` in backend_config. The valid ones are {}", printable(backend),
       join(backend_compilers, ", ", [](const BackendCompiler& compiler) { return compiler.backend; }));
}

inline std::vector<std::string> compiler_options_from(const Json& list, const BackendCompiler& compiler) {
  const auto refuse = [&](const char* rule) {
    fail({}, "backend_config.{}.{} must be {}", compiler.backend, compiler.key, rule);
  };
  if (list.kind != Json::Kind::Array) refuse("a list of strings, one for each option");
  std::vector<std::string> options;
  for (const Json& option : list.items) {
    if (option.kind != Json::Kind::String) refuse("a list of strings, one for each option");
    if (option.text.empty() || option.text.find('\0') != std::string::npos) refuse("free of empty options and NULs");
    options.push_back(option.text);
  }
  return options;
}

TILE_API BackendConfig backend_config_from(const Json& json) {
  if (json.kind != Json::Kind::Object)
    fail({}, R"(backend_config must be an object, such as {{"cuda": {{"nvrtc": ["--use_fast_math"]}}}})");
  BackendConfig config;
  for (const Json& backend : json.items) {
    const BackendCompiler& compiler = find_backend_compiler(backend.key);
    if (backend.kind != Json::Kind::Object)
      fail({}, R"(backend_config.{} must be an object, such as {{"{}": []}})", compiler.backend, compiler.key);
    for (const Json& list : backend.items) {
      if (list.key != compiler.key) {
        fail({}, "unknown key `{}` in backend_config.{}. The valid one is {}", printable(list.key), compiler.backend,
             compiler.key);
      }
      config.*compiler.options = compiler_options_from(list, compiler);
    }
  }
  return config;
}

TILE_API BackendConfig parse_backend_config(std::string_view json) {
  return backend_config_from(parse_json(json, "backend_config"));
}

TILE_API std::string to_json(const BackendConfig& config) {
  std::vector<std::string> members;
  for (const BackendCompiler& compiler : backend_compilers) {
    if (const BackendConfig::Options& options = config.*compiler.options) {
      members.push_back(
          formatted(R"("{}": {{"{}": [{}]}})", compiler.backend, compiler.key, join(*options, ", ", json_string)));
    }
  }
  return "{" + join(members, ", ") + "}";
}

TILE_API BackendConfig overridden(BackendConfig outer, const BackendConfig& inner) {
  for (const BackendCompiler& compiler : backend_compilers) {
    if (inner.*compiler.options) outer.*compiler.options = inner.*compiler.options;
  }
  return outer;
}

}  // namespace tile::detail
