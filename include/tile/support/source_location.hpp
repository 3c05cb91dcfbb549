// The file and line of the user's code, which statements carry so that errors can point at it.
#pragma once

namespace tile {

/// A line of the user's source. `here()` as a default argument gives the caller's line.
struct SourceLocation {
  const char* file = nullptr;
  int line = 0;

  static constexpr SourceLocation here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

}  // namespace tile
