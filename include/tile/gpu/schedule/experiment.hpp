#pragma once
#include <cstdlib>
#include <cstdint>
namespace tile::detail {
inline int64_t experiment(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : usual;
}
}
