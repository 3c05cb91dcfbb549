// Reads a Target from words or JSON, and prints it back.
#pragma once

#include <memory>
#include "tile/support/json.hpp"
#include "tile/support/list.hpp"
#include "tile/target/pass_context.hpp"
#include "tile/target/target.hpp"

namespace tile {
namespace detail {

inline constexpr std::string_view target_spaces = " \t\r\n";

inline void refuse_auto(std::string_view word) {
  constexpr std::string_view automatic = "auto";
  const auto alike = [](char given, char lower) { return given == lower || given == lower - 'a' + 'A'; };
  if (std::equal(word.begin(), word.end(), automatic.begin(), automatic.end(), alike))
    fail({}, "target must be explicit; do not use auto");
}

template <class Architecture, size_t count>
const Architecture* find_architecture(const Architecture (&table)[count], std::string_view name, const char* others) {
  for (const Architecture& row : table) {
    if (row.name == name) return &row;
  }
  fail({}, "unknown architecture `{}`. The valid ones are {}{}", printable(name),
       join(table, ", ", [](const Architecture& row) { return row.name; }), others);
}

/// A base set, and then a + and a name for each feature.
inline CpuArchitecture cpu_named(std::string_view text) {
  size_t plus = text.find('+');
  if (text.substr(0, plus) == "native")
    fail({}, "`native` has all of this processor's features. Name a base set to choose among them");
  CpuArchitecture cpu = *find_architecture(cpu_architectures, text.substr(0, plus), ", native");
  while (plus != std::string_view::npos) {
    text.remove_prefix(plus + 1);
    plus = text.find('+');
    List<std::string_view> valid;
    uint32_t named = NoFeature;
    for (const CpuFeatureRow& row : cpu_features) {
      if (row.unit != cpu.unit) continue;
      valid.push_back(row.name);
      if (row.name == text.substr(0, plus)) named = row.feature;
    }
    if (named == NoFeature) {
      fail({}, "unknown feature `{}` for {}. {}", printable(text.substr(0, plus)), cpu.name,
           valid.empty() ? "It has none" : "The valid ones are " + join(valid, ", "));
    }
    cpu.features |= named;
  }
  return cpu;
}

inline const std::string& target_string(const Json& member) {
  if (member.kind != Json::Kind::String) fail({}, "the target's `{}` must be a string", member.key);
  return member.text;
}

}  // namespace detail

TILE_API bool cuda_codegen_available() {
#ifdef TILE_NO_CUDA
  return false;
#else
  return true;
#endif
}

TILE_API Target::Target(std::string_view text) {
  text = detail::without_byte_order_mark(text);
  const size_t first = text.find_first_not_of(detail::target_spaces);
  if (first == std::string_view::npos) detail::fail({}, "the target is empty. The valid kinds are c, cuda");
  text.find_first_of("{[\"") == first ? read_json(text) : read_words(text);
}

TILE_API void Target::read_words(std::string_view text) {
  using namespace detail;
  if (text.size() > JsonReader::size_limit)
    fail({}, "the target has {} bytes, and the limit is {}", text.size(), JsonReader::size_limit);
  const List<std::string_view> words = split_text(text, target_spaces);
  choose_kind(words[0]);
  for (size_t i = 1; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    if (words[i][0] != '-' || equals == std::string_view::npos || equals == 1 || equals + 1 == words[i].size())
      fail({}, "target option `{}` must look like -key=value", printable(words[i]));
    const std::string_view key = words[i].substr(1, equals - 1);
    if (key != architecture_key())
      fail({}, "unknown key `{}` for target {}. The valid one is {}", printable(key), kind(), architecture_key());
    if (explicit_) fail({}, "target option -{} is given twice. Keep one", key);
    choose_architecture(words[i].substr(equals + 1));
  }
}

TILE_API void Target::read_json(std::string_view text) {
  using namespace detail;
  const Json json = parse_json(text, "the target");
  refuse_auto(json.text);
  const Json* kind_member = json.member("kind");
  if (kind_member == nullptr)
    fail({}, R"(a target in JSON must be an object with a "kind". The valid ones are c, cuda)");
  choose_kind(target_string(*kind_member));
  for (const Json& member : json.items) {
    if (member.key == architecture_key()) {
      choose_architecture(target_string(member));
    } else if (member.key == "backend_config") {
      config_ = backend_config_from(member);
    } else if (member.key != "kind") {
      fail({}, "unknown key `{}` for target {}. The valid ones are kind, {}, backend_config", printable(member.key),
           kind(), architecture_key());
    }
  }
}

TILE_API void Target::choose_kind(std::string_view kind) {
  using namespace detail;
  refuse_auto(kind);
  if (kind == "c") return;
  if (kind != "cuda") fail({}, "unknown target kind `{}`. The valid ones are c, cuda", printable(kind));
  if (!cuda_codegen_available())
    fail({}, "this tile was built with TILE_NO_CUDA, and has no CUDA back end. Use --target c");
  gpu_ = find_architecture(gpu_architectures, "sm_80", "");
}

TILE_API void Target::choose_architecture(std::string_view name) {
  using namespace detail;
  refuse_auto(name);
  explicit_ = true;
  if (is_cuda()) {
    gpu_ = find_architecture(gpu_architectures, name == "sm_90a" ? "sm_90" : name, "");
  } else {
    cpu_ = name == "native" ? host_cpu() : cpu_named(name);
  }
}

TILE_API Target Target::with(const PassContext& context) const {
  Target changed = *this;
  changed.context_ = std::make_shared<const PassContext>(context);
  return changed;
}

TILE_API const PassContext& Target::pass_context() const {
  static const PassContext defaults;
  return context_ ? *context_ : defaults;
}

TILE_API std::string Target::str() const {
  const bool named = explicit_ || is_cuda();
  const std::string name = is_cuda() ? std::string(architecture()) : cpu_.full_name();
  if (config_ == detail::BackendConfig())
    return named ? detail::formatted("{} -{}={}", kind(), architecture_key(), name) : kind();
  return detail::formatted(R"({{"kind": "{}", {}"backend_config": {}}})", kind(),
                           named ? detail::formatted(R"("{}": "{}", )", architecture_key(), name) : "",
                           to_json(config_));
}

TILE_API Target resolve_target(std::string_view text) {
  const Target target(text);
  return target.is_cuda() ? with_architecture(target, target.architecture()) : target;
}

}  // namespace tile
