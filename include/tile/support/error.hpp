// The two exceptions, for a user's fault and for a bug in tile, and the functions that throw them.
#pragma once

#include <stdexcept>
#include <string>

#include "tile/support/format.hpp"
#include "tile/support/source_location.hpp"

namespace tile {

/// A fault in a kernel, a call or the machine's set-up. The text has the place, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in tile itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

namespace detail {

inline std::string to_string(SourceLocation where) {
  return where.file != nullptr ? formatted("{}:{}", where.file, where.line) : "an unknown line";
}

inline std::string located(SourceLocation where, const std::string& text) {
  return where.file != nullptr ? formatted("{}:{}: {}", where.file, where.line, text) : text;
}

[[noreturn]] inline void fail_with(SourceLocation where, std::string_view text, FormatArguments arguments) {
  throw Error(located(where, formatted_list(text, arguments)));
}

template <class... Args>
[[noreturn]] void fail(SourceLocation where, Pattern<Args...> text, const Args&... args) {
  fail_with(where, text, {format_argument(args)...});
}

template <class... Args>
[[noreturn]] void internal_error(Pattern<Args...> text, const Args&... args) {
  throw InternalError("internal error in tile: " + formatted_list(text, {format_argument(args)...}));
}

inline void ensure(bool holds, const char* invariant, SourceLocation where = SourceLocation::here()) {
  if (!holds) internal_error("expected that {} ({})", invariant, to_string(where));
}

}  // namespace detail
}  // namespace tile
