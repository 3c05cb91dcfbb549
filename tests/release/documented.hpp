// A program written against the manual of release 0.1.0. It may grow, but no line of it may need to change.
#pragma once

#include <tile/tile.hpp>

namespace release {

inline void expect(bool holds, tile::SourceLocation where = tile::SourceLocation::here()) {
  if (!holds) throw std::runtime_error(fmt::format("{}:{}: this no longer holds", where.file, where.line));
}

template <class T>
void expect_elements(const tile::Array<T>& array, std::initializer_list<double> values,
                     tile::SourceLocation where = tile::SourceLocation::here()) {
  expect(std::equal(array.begin(), array.end(), values.begin(), values.end()), where);
}

/// The names of the language that samples.cpp does not use.
void use_the_language();

}  // namespace release
