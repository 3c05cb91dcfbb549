// Parses a script, and holds it to the verifier's rules for the stage that it names.
#pragma once

#include <mutex>
#include <set>

#include <memory>
#include "tile/engine/backends.hpp"
#include "tile/engine/parse.hpp"
#include "tile/engine/statement_kinds.hpp"
#include "tile/ir/script/parser.hpp"
#include "tile/ir/verify_input.hpp"
#include "tile/support/stack.hpp"

namespace tile {
namespace detail {

/// A SourceLocation does not own its file's name, so this keeps one copy of each for good.
inline const char* lasting_file_name(const std::string& file) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names->insert(file).first->c_str();
}

/// Without a byte order mark, and with a line feed for each carriage return that ends a line alone.
inline std::string plain_text(std::string_view given) {
  std::string text(without_byte_order_mark(given));
  for (size_t at = text.find('\r'); at != std::string::npos; at = text.find('\r', at + 1)) {
    if (text[at + 1] != '\n') text[at] = '\n';
  }
  return text;
}

TILE_API bool looks_like_script(std::string_view text) {
  const std::string plain = plain_text(text);
  ScriptCursor in(plain, nullptr);
  return in.take_word("tile") && in.take_word("script");
}

}  // namespace detail

TILE_API Module parse_script(std::string_view text, const std::string& file) {
  if (detail::stack_is_short()) return detail::on_own_stack([&] { return parse_script(text, file); });
  using namespace detail;
  static const Block blanks = blank_statements();
  const std::string plain = plain_text(text);
  text = plain;
  try {
    ScriptParser parser(text, lasting_file_name(file), blanks);
    Function function = parser.read();
    verify_input_ir(function, "parsing");
    const Form forms =
        function.target ? backend_for(*function.target).forms_at(function.stage) : forms_of(function.stage);
    for (const Breach& breach : parser.is_mid_phase() ? List<Breach>() : find_breaches(function, forms)) {
      fail(breach.stmt.location(), "this `{}` breaks the rule of the stage `{}` that {}", breach.stmt.keyword(),
           stage_words[static_cast<int>(function.stage)], breach.rule);
    }
    return module_of(std::move(function), parser.is_mid_phase());
  } catch (const SyntaxFault& fault) {
    const TextPosition where = position_in(text, fault.offset);
    fail({}, "{}:{}:{}: {}", file, where.line, where.column, fault.cause);
  }
}

TILE_API PrimFunc parse_kernel(std::string_view text, const std::string& file) {
  using namespace detail;
  const Module module = parse_script(text, file);
  Function function = ir_of(module);
  if (function.stage > Stage::Specialized || is_mid_phase(module))
    fail(function.location, "this script is already lowered. Read it with parse_script");
  // Once specialised, its constants are gone from the body, and another value would be ignored.
  if (function.stage == Stage::Specialized) function.constants.clear();
  function.stage = Stage::Traced;
  PrimFunc kernel = kernel_of(new KernelDefinition());
  definition_of(kernel).name = function.name;
  definition_of(kernel).location = function.location;
  definition_of(kernel).traced = std::make_shared<const Function>(std::move(function));
  return kernel;
}

}  // namespace tile
