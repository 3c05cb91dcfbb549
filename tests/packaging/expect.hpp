// Checks for the programs that stand for a user's, which have no test framework.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <tile/tile.hpp>

inline void expect(bool holds, tile::SourceLocation where = tile::SourceLocation::here()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this does not hold\n", where.file, static_cast<int>(where.line));
  std::exit(1);
}

template <std::invocable Work>
void expect_error(const Work& work, std::string_view part, tile::SourceLocation where = tile::SourceLocation::here()) {
  try {
    work();
  } catch (const tile::Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) return;
    std::fprintf(stderr, "%s\n", error.what());
  }
  expect(false, where);
}
