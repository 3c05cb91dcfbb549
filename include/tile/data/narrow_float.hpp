// half, bfloat16 and the 8- and 4-bit floats on the host. Conversions give the same bits as the GPU's instructions.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace tile {
namespace detail {

struct FloatFormat {
  uint32_t exponent_bits;
  uint32_t mantissa_bits;
  uint32_t largest_finite;  // as a bit pattern
  bool has_infinity;
  bool saturates;

  /// A scale of the OCP microscaling formats, which is only an exponent: it has no sign, zero or infinity.
  constexpr bool is_scale() const { return mantissa_bits == 0; }
  constexpr uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  /// The float exponent field of this format's smallest normal number.
  constexpr uint32_t lowest_exponent() const { return 129 - (1U << (exponent_bits - 1)); }
};

inline constexpr FloatFormat half_format{5, 10, 0x7bff, true, false};
inline constexpr FloatFormat bfloat16_format{8, 7, 0x7f7f, true, false};
inline constexpr FloatFormat e4m3_format{4, 3, 0x7e, false, true};
inline constexpr FloatFormat e5m2_format{5, 2, 0x7b, true, true};
inline constexpr FloatFormat e2m1_format{2, 1, 0x7, false, true};
inline constexpr FloatFormat e8m0_format{8, 0, 0xfe, false, true};

/// The nearest power of two to the magnitude, or of two the larger.
constexpr uint32_t encode_scale(float value) {
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0xff;
  if (magnitude >= 0x7f000000U) return 0xfe;
  return magnitude < 0x600000U ? 0 : (magnitude + 0x400000U) >> 23U;
}

/// The smallest scale is a subnormal float.
constexpr float decode_scale(uint32_t bits) {
  return std::bit_cast<float>(bits == 0xff ? 0x7fffffffU : bits == 0 ? 0x400000U : bits << 23U);
}

/// Rounds to nearest even. Every NaN becomes the positive pattern with all bits set, which in float4_e2m1 is 6.
constexpr uint32_t encode_float(FloatFormat format, float value) {
  if (format.is_scale()) return encode_scale(value);
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return format.sign_bit() - 1;

  const bool normal = magnitude >= 0x800000U;
  const uint32_t exponent = normal ? magnitude >> 23U : 1;
  const uint32_t mantissa = (magnitude & 0x7fffffU) | (normal ? 0x800000U : 0);
  const uint32_t lowest = format.lowest_exponent();
  const uint32_t shift = 23 - format.mantissa_bits + (exponent < lowest ? lowest - exponent : 0);
  uint32_t result = 0;
  if (shift <= 25) result = (mantissa + (1U << (shift - 1)) - 1 + ((mantissa >> shift) & 1U)) >> shift;
  if (exponent > lowest) result += (exponent - lowest) << format.mantissa_bits;
  if (result > format.largest_finite) result = format.largest_finite + (format.saturates ? 0 : 1);
  return result | (bits != magnitude ? format.sign_bit() : 0);
}

constexpr float decode_float(FloatFormat format, uint32_t bits) {
  if (format.is_scale()) return decode_scale(bits);
  if (format.exponent_bits == 8) return std::bit_cast<float>(bits << 16U);
  const uint32_t magnitude = bits & (format.sign_bit() - 1);
  const uint32_t sign = bits != magnitude ? 0x80000000U : 0;
  if (format.has_infinity && magnitude == format.largest_finite + 1) return std::bit_cast<float>(sign | 0x7f800000U);
  if (magnitude > format.largest_finite) return std::bit_cast<float>(0x7fffffffU);
  if (magnitude >> format.mantissa_bits != 0) {
    const uint32_t rebias = (format.lowest_exponent() - 1) << 23U;
    return std::bit_cast<float>(sign | ((magnitude << (23 - format.mantissa_bits)) + rebias));
  }
  const auto unit = std::bit_cast<float>((format.lowest_exponent() - format.mantissa_bits) << 23U);
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * unit));
}

template <class Self, class Storage, const FloatFormat& format>
struct NarrowFloat {
  Storage bits = 0;

  constexpr NarrowFloat() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr NarrowFloat(T value) : bits(static_cast<Storage>(encode_float(format, static_cast<float>(value)))) {}
  constexpr operator float() const { return decode_float(format, bits); }

  static constexpr Self from_bits(Storage pattern) { return std::bit_cast<Self>(pattern); }
};

}  // namespace detail

struct half : detail::NarrowFloat<half, uint16_t, detail::half_format> {
  using NarrowFloat::NarrowFloat;
};
struct bfloat16 : detail::NarrowFloat<bfloat16, uint16_t, detail::bfloat16_format> {
  using NarrowFloat::NarrowFloat;
};
struct float8_e4m3 : detail::NarrowFloat<float8_e4m3, uint8_t, detail::e4m3_format> {
  using NarrowFloat::NarrowFloat;
};
struct float8_e5m2 : detail::NarrowFloat<float8_e5m2, uint8_t, detail::e5m2_format> {
  using NarrowFloat::NarrowFloat;
};
/// Tensors and Arrays hold two in a byte.
struct float4_e2m1 : detail::NarrowFloat<float4_e2m1, uint8_t, detail::e2m1_format> {
  using NarrowFloat::NarrowFloat;
};
struct float8_e8m0 : detail::NarrowFloat<float8_e8m0, uint8_t, detail::e8m0_format> {
  using NarrowFloat::NarrowFloat;
};

}  // namespace tile
