// fmt::format, at one small function for each list of argument types. fmt's own costs header-only mode a dozen.
#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace tile::detail {

#ifdef TILE_COMPILED
template <class... Args>
class CheckedPattern {
 public:
  template <class Text>
  consteval CheckedPattern(const Text& text) : text_(text) {
    [[maybe_unused]] const fmt::format_string<const Args&...> checked(text);
  }
  operator std::string_view() const { return text_; }

 private:
  std::string_view text_;  // as a base, Clang 16 would miscompile it
};
/// Checked against the arguments where tile itself is built, and not again in each file of a header-only user.
template <class... Args>
using Pattern = CheckedPattern<std::type_identity_t<Args>...>;
#else
template <class... Args>
using Pattern = std::string_view;
#endif

/// It refers to the characters of a text.
using FormatArgument = fmt::basic_format_arg<fmt::format_context>;
using FormatArguments = std::initializer_list<FormatArgument>;

template <class T>
FormatArgument format_argument(const T& value) {
  return fmt::format_args(fmt::make_format_args(value)).get(0);
}
inline FormatArgument format_argument(const char* text) { return format_argument<const char*>(text); }

inline std::string formatted_list(std::string_view pattern, FormatArguments arguments) {
  return fmt::vformat(pattern, fmt::format_args(arguments.begin(), static_cast<int>(arguments.size())));
}

template <class... Args>
std::string formatted(Pattern<Args...> pattern, const Args&... args) {
  return formatted_list(pattern, {format_argument(args)...});
}

}  // namespace tile::detail
