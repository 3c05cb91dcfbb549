// Reading a number from text, in any locale.
#pragma once

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <string>

namespace tile::detail {

template <std::integral Integer>
std::from_chars_result read_number(const char* first, const char* last, Integer& value, int base = 10) {
  return std::from_chars(first, last, value, base);
}

/// As from_chars, which libc++ lacks for floats before version 20.
template <std::floating_point Real>
std::from_chars_result read_number(const char* first, const char* last, Real& value) {
  static auto* const plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string_view text(first, static_cast<size_t>(last - first));
  // strtod would also take spaces, a plus sign and hexadecimal digits.
  const std::string word(text.substr(0, text.find_first_not_of("0123456789.+-eEinftyaINFTYA")));
  if (word.starts_with('+')) return {first, std::errc::invalid_argument};
  char* end = nullptr;
  errno = 0;
  const auto read = static_cast<Real>(std::same_as<Real, float> ? strtof_l(word.c_str(), &end, plain)
                                                                : strtod_l(word.c_str(), &end, plain));
  const char* const stop = first + (end - word.c_str());
  if (stop == first) return {first, std::errc::invalid_argument};
  if (errno == ERANGE && (read == 0 || std::isinf(read))) return {stop, std::errc::result_out_of_range};
  value = read;
  return {stop, std::errc()};
}

}  // namespace tile::detail
