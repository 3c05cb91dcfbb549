// Runs a kernel's body once under the Tracer, and keeps the IR that results.
#pragma once

#include <mutex>
#include <vector>

#include "tile/ir/script/script.hpp"
#include "tile/lang/trace/traced.hpp"
#include "tile/lang/trace/tracer.hpp"
#include "tile/support/stack.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// The names in the text of a parameter list.
inline std::vector<std::string> parameter_names(const char* parameter_list) {
  std::vector<std::string> names;
  std::string last_word;
  int angles = 0;
  int brackets = 0;
  for (const char* c = parameter_list; *c != '\0'; ++c) {
    if (is_identifier_char(*c) || static_cast<unsigned char>(*c) >= 0x80) {
      if (c != parameter_list && c[-1] == ' ') last_word.clear();
      last_word += *c;
      continue;
    }
    if (*c == '(' || *c == '[' || *c == '{') ++brackets;
    if (*c == ')' || *c == ']' || *c == '}') --brackets;
    if (*c == '<' && (c[1] == '<' || c[1] == '=')) {
      ++c;  // an operator, not a template's bracket
    } else if (brackets == 0 && (*c == '<' || *c == '>')) {
      angles += *c == '<' ? 1 : -1;
    }
    if (*c == ',' && angles == 0 && brackets == 0) names.push_back(last_word);
    if (*c != ' ') last_word.clear();
  }
  if (*parameter_list != '\0') names.push_back(last_word);
  return names;
}

TILE_API const Function& function_of(const PrimFunc& handle) {
  static std::recursive_mutex mutex;  // a body may use another kernel
  KernelDefinition& kernel = definition_of(handle);
  const std::lock_guard lock(mutex);
  if (!kernel.traced) {
    if (stack_is_short()) return *on_own_stack([&] { return &function_of(handle); });
    if (kernel.parameter_list != nullptr) kernel.parameter_names = parameter_names(kernel.parameter_list);
    if (kernel.parameter_names.size() != kernel.parameter_count) {
      fail(kernel.location, "kernel `{}` has {} parameters but {} names. Give prim_func one name for each", kernel.name,
           kernel.parameter_count, kernel.parameter_names.size());
    }
    Tracer tracer(kernel.name, kernel.parameter_names, kernel.location);
    kernel.run(kernel.body);
    kernel.traced.reset(new Function(tracer.finish()));
  }
  return *kernel.traced;
}

TILE_API std::string script_of(const PrimFunc& kernel) { return to_script(function_of(kernel)); }

}  // namespace tile::detail
