// The text of a generated C or CUDA file while it is written: indented lines, the identifiers in scope, and the helper
// functions that go at its top. It knows nothing of either language beyond braces.
#pragma once

#include <utility>

#include "tile/backend/print/reserved_names.hpp"
#include "tile/ir/build.hpp"
#include "tile/ir/names.hpp"

namespace tile::detail {

/// Any bytes as a C string literal, with no trigraph or line break.
inline std::string string_literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\' || c == '?') quoted += '\\';
    quoted += byte < ' ' || byte > '~' ? formatted("\\{:03o}", byte) : std::string(1, c);
  }
  return quoted + '"';
}

class SourceWriter {
 public:
  /// With `line_directives`, each line says which line of the user's source it came from.
  SourceWriter(const char* helper_qualifiers, bool line_directives)
      : helper_qualifiers_(helper_qualifiers), line_directives_(line_directives) {}

  const std::string& name(const Variable& variable) { return names_.of(variable.get(), variable->name); }
  const std::string& name(const Buffer& buffer) { return names_.of(buffer.get(), buffer->name); }
  Names& names() { return names_; }
  const std::string& preamble() const { return preamble_; }
  const std::string& lines() const { return lines_; }

  /// Adds `definition` to the top of the file, unless `key` is there already. Gives `key`.
  std::string define(const std::string& key, const std::string& definition) {
    if (defined_.insert(key)) preamble_ += definition + "\n";
    return key;
  }

  /// Defines a function there, once, and gives its name.
  std::string helper(const std::string& result, const std::string& name, const std::string& parameters,
                     const std::string& body) {
    std::string indented;
    for (const char c : body) indented += c == '\n' ? std::string("\n  ") : std::string(1, c);
    return define(name,
                  formatted("\n{} {} {}({}) {{\n  {}\n}}", helper_qualifiers_, result, name, parameters, indented));
  }

  void line(const std::string& text) {
    const bool only_braces = text.find_first_not_of("{}") == std::string::npos;
    if (line_directives_ && location_.file != nullptr && location_.line > 0 && !only_braces) {
      lines_ += formatted("#line {} {}\n", location_.line, string_literal(location_.file));
    }
    lines_ += (text.empty() ? "" : std::string(2 * depth_, ' ') + text) + "\n";
  }
  /// The line of the statement that is being printed.
  SourceLocation location() const { return location_; }
  /// Gives the one before.
  SourceLocation move_to(SourceLocation location) { return std::exchange(location_, location); }

  void open(const std::string& head) {
    line(head.empty() ? "{" : head + " {");
    ++depth_;
    scopes_.push_back(names().open_scope());
  }
  void close(const std::string& tail = "}") {
    names().close_scope(scopes_.back());
    scopes_.pop_back();
    --depth_;
    if (!tail.empty()) line(tail);
  }

 private:
  const char* helper_qualifiers_;
  bool line_directives_;
  Names names_{is_reserved_name};
  Set<std::string> defined_;
  std::string preamble_;
  std::string lines_;
  size_t depth_ = 0;
  List<size_t> scopes_;
  SourceLocation location_;
};

}  // namespace tile::detail
