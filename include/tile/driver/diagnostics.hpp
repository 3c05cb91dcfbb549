// One line from all that a C++ compiler printed.
#pragma once

#include <algorithm>

#include "tile/support/error.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// `input:LINE`, if `line` starts with it or with GCC's or Clang's words for an include from there.
inline std::string_view place_in_input(std::string_view line, const std::string& input) {
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  for (const std::string_view opening : {"In file included ", "from "}) {
    if (line.starts_with(opening)) line.remove_prefix(opening.size());
  }
  const size_t digits = input.size() + 1;
  if (!line.starts_with(input + ":") || line.size() == digits || !is_digit(line[digits])) return {};
  return line.substr(0, line.find_first_not_of("0123456789", digits));
}

inline bool is_error_line(std::string_view line) {
  constexpr std::string_view marks[] = {": error: ", ": fatal error: ", "undefined reference", "multiple definition"};
  return !line.starts_with(' ') && std::any_of(std::begin(marks), std::end(marks), [&](std::string_view mark) {
    return line.find(mark) != std::string_view::npos;
  });
}

/// The first error. One inside a header, as tile's static checks are, also gets the input's line that led there.
inline std::string first_diagnostic(std::string_view printed, const std::string& input) {
  const List<std::string_view> lines = split_text(printed, "\r\n");
  const auto* error = std::find_if(lines.begin(), lines.end(), is_error_line);
  if (error == lines.end()) return lines.empty() ? "" : std::string(lines[0]);
  if (!place_in_input(*error, input).empty()) return std::string(*error);

  // GCC names the instantiations before the error, and Clang after it. An include is the last resort.
  std::string_view place;
  for (const auto* line = lines.begin(); line != lines.end() && (line <= error || !is_error_line(*line)); ++line) {
    const std::string_view found = place_in_input(*line, input);
    if (found.empty() || (line > error && !line->starts_with(input))) continue;
    place = found;
    if (line->starts_with(input) && line->find(": warning: ") == std::string_view::npos) break;
  }
  return place.empty() ? std::string(*error) : formatted("{}: in {}", place, *error);
}

}  // namespace tile::detail
