// Converting, loading and storing a scalar whose element type is known only at run time.
#pragma once

#include <cstring>

#include "tile/data/dtype.hpp"

namespace tile::detail {

constexpr double to_double(DType type, Bits bits) {
  if (type == DType::Double) return as_double(bits);
  if (type == DType::Float) return as_float(bits);
  if (is_float(type)) return decode_float(format_of(type), static_cast<uint32_t>(bits));
  return is_signed(type) ? static_cast<double>(as_integer(bits)) : static_cast<double>(bits);
}

constexpr float to_float(DType type, Bits bits) {
  if (type == DType::Double) return static_cast<float>(as_double(bits));
  if (type == DType::Float) return as_float(bits);
  if (is_float(type)) return decode_float(format_of(type), static_cast<uint32_t>(bits));
  return is_signed(type) ? static_cast<float>(as_integer(bits)) : static_cast<float>(bits);
}

/// The meaning of `cast`. A float outside an integer type has no defined result; here it saturates.
constexpr Bits convert(DType from, DType to, Bits bits) {
  if (from == to) return bits;
  if (to == DType::Double) return to_bits(to_double(from, bits));
  if (to == DType::Float) return to_bits(to_float(from, bits));
  if (is_float(to)) return encode_float(format_of(to), to_float(from, bits));
  if (!is_float(from)) return to == DType::Bool ? to_bits(bits != 0) : wrap(to, bits);

  const double value = to_double(from, bits);
  if (to == DType::Bool) return to_bits(value != 0);
  if (value >= to_double(to, largest_integer(to))) return largest_integer(to);
  if (!(value > to_double(to, smallest_integer(to)))) return smallest_integer(to);
  return is_signed(to) ? to_bits(static_cast<int64_t>(value)) : static_cast<Bits>(value);
}

static_assert(std::endian::native == std::endian::little, "tile: only little-endian hosts are supported");

inline Bits read_element(DType type, const void* address) {
  Bits bits = 0;
  std::memcpy(&bits, address, static_cast<size_t>(bytes_of(type)));
  return wrap(type, bits);
}

inline void write_element(DType type, void* address, Bits bits) {
  std::memcpy(address, &bits, static_cast<size_t>(bytes_of(type)));
}

/// Element `index` of a tensor, which for a 4-bit type is half a byte.
inline Bits read_element(DType type, const void* data, int64_t index) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  return is_nibble(type) ? wrap(type, bytes[index / 2] >> (index % 2 * 4))
                         : read_element(type, bytes + index * bytes_of(type));
}

inline void write_element(DType type, void* data, int64_t index, Bits bits) {
  auto* bytes = static_cast<uint8_t*>(data);
  if (!is_nibble(type)) return write_element(type, bytes + index * bytes_of(type), bits);
  const int64_t shift = index % 2 * 4;
  bytes[index / 2] = static_cast<uint8_t>((bytes[index / 2] & (0xf0U >> shift)) | (bits & 15U) << shift);
}

}  // namespace tile::detail
