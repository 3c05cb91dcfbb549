// Joining, splitting and escaping text, and finding the line and column of an offset.
#pragma once

#include <string>
#include <string_view>

#include "tile/support/list.hpp"

namespace tile::detail {

/// `spell(item)` for each item, with `separator` between them.
template <class Items, class Spell>
std::string join(const Items& items, std::string_view separator, const Spell& spell) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += spell(item);
    first = false;
  }
  return text;
}

template <class Items>
std::string join(const Items& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) {
    if constexpr (requires { std::to_string(item); }) {
      return std::to_string(item);
    } else {
      return std::string(item);
    }
  });
}

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_identifier_char(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/// Any text as a C identifier that starts with a letter and has no two underscores in a row.
inline std::string to_identifier(std::string_view text) {
  std::string name;
  for (const char c : text) {
    const char kept = is_identifier_char(c) ? c : '_';
    if (kept != '_' || (!name.empty() && name.back() != '_')) name += kept;
  }
  while (!name.empty() && name.back() == '_') name.pop_back();
  return name.empty() || is_digit(name.front()) ? "v" + name : name;
}

constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
constexpr bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == 0x7f; }

/// The pieces of `text` between any of the `separators`, without the empty ones.
inline List<std::string_view> split_text(std::string_view text, std::string_view separators) {
  List<std::string_view> pieces;
  for (size_t first = text.find_first_not_of(separators); first != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, first);
    pieces.push_back(text.substr(first, end - first));
    first = text.find_first_not_of(separators, end);
  }
  return pieces;
}

constexpr std::string_view without_byte_order_mark(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

/// With control characters written as JSON writes them, so that the text stays on one line.
inline std::string printable(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string shown;
  for (const char c : text) {
    shown += is_control(c) ? std::string{'\\', 'u', '0', '0', hex[c / 16], hex[c % 16]} : std::string{c};
  }
  return shown;
}

struct TextPosition {
  int line;
  int column;  // in characters
};

inline TextPosition position_in(std::string_view text, size_t offset) {
  TextPosition position{1, 1};
  for (const char c : text.substr(0, offset)) {
    const bool continues_character = static_cast<unsigned char>(c) / 64 == 2;
    if (!continues_character) ++position.column;
    if (c == '\n') position = {position.line + 1, 1};
  }
  return position;
}

}  // namespace tile::detail
