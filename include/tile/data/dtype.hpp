// Element types: their names at run time, the table of their traits, and one scalar of any of them.
#pragma once

#include <array>
#include <bit>
#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tile/data/narrow_float.hpp"

namespace tile {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3,
  Float8E5M2,
  Half,
  BFloat16,
  Float,
  Double,
  Int4,
  UInt4,
  Float4E2M1,
  Float8E8M0
};

namespace detail {

/// One 4-bit integer. It keeps the low bits of what it is given. Tensors and Arrays hold two in a byte.
template <bool is_signed>
class Nibble {
 public:
  constexpr Nibble() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Nibble(T value) : bits_(static_cast<uint8_t>(static_cast<int64_t>(value) & 15)) {}
  constexpr operator int() const { return is_signed ? (bits_ ^ 8) - 8 : bits_; }

 private:
  uint8_t bits_ = 0;
};

}  // namespace detail

using int4_t = detail::Nibble<true>;    // NOLINT(readability-identifier-naming)
using uint4_t = detail::Nibble<false>;  // NOLINT(readability-identifier-naming)

namespace detail {

enum class NumberKind : uint8_t { Boolean, Signed, Unsigned, Floating };

struct DTypeInfo {
  DType type;
  const char* name;
  NumberKind kind;
  int bits;  // of an element of a tensor
  int dlpack_code;
  const FloatFormat* narrow_format = nullptr;  // of a float that C++ has no arithmetic for
};

/// The traits of the element type that is `T` in C++.
template <class T>
struct ElementRow {
  using Type = T;
  DTypeInfo traits;
};

/// Every element type, at the position of its DType. The concepts, dtype_of, TypeFor and the traits all follow from it.
inline constexpr auto element_types = boost::hana::make_basic_tuple(
    ElementRow<bool>{{DType::Bool, "bool", NumberKind::Boolean, 8, 6}},
    ElementRow<int8_t>{{DType::Int8, "int8", NumberKind::Signed, 8, 0}},
    ElementRow<int16_t>{{DType::Int16, "int16", NumberKind::Signed, 16, 0}},
    ElementRow<int32_t>{{DType::Int32, "int32", NumberKind::Signed, 32, 0}},
    ElementRow<int64_t>{{DType::Int64, "int64", NumberKind::Signed, 64, 0}},
    ElementRow<uint8_t>{{DType::UInt8, "uint8", NumberKind::Unsigned, 8, 1}},
    ElementRow<uint16_t>{{DType::UInt16, "uint16", NumberKind::Unsigned, 16, 1}},
    ElementRow<uint32_t>{{DType::UInt32, "uint32", NumberKind::Unsigned, 32, 1}},
    ElementRow<uint64_t>{{DType::UInt64, "uint64", NumberKind::Unsigned, 64, 1}},
    ElementRow<float8_e4m3>{{DType::Float8E4M3, "float8_e4m3", NumberKind::Floating, 8, 10, &e4m3_format}},
    ElementRow<float8_e5m2>{{DType::Float8E5M2, "float8_e5m2", NumberKind::Floating, 8, 12, &e5m2_format}},
    ElementRow<half>{{DType::Half, "half", NumberKind::Floating, 16, 2, &half_format}},
    ElementRow<bfloat16>{{DType::BFloat16, "bfloat16", NumberKind::Floating, 16, 4, &bfloat16_format}},
    ElementRow<float>{{DType::Float, "float", NumberKind::Floating, 32, 2}},
    ElementRow<double>{{DType::Double, "double", NumberKind::Floating, 64, 2}},
    ElementRow<int4_t>{{DType::Int4, "int4", NumberKind::Signed, 4, 0}},
    ElementRow<uint4_t>{{DType::UInt4, "uint4", NumberKind::Unsigned, 4, 1}},
    ElementRow<float4_e2m1>{{DType::Float4E2M1, "float4_e2m1", NumberKind::Floating, 4, 17, &e2m1_format}},
    ElementRow<float8_e8m0>{{DType::Float8E8M0, "float8_e8m0", NumberKind::Floating, 8, 14, &e8m0_format}});

inline constexpr auto dtype_table =
    boost::hana::unpack(element_types, [](const auto&... rows) { return std::array{rows.traits...}; });

static_assert(boost::hana::unpack(element_types,
                                  [](const auto&... rows) {
                                    int position = 0;
                                    return ((static_cast<int>(rows.traits.type) == position++) && ...);
                                  }),
              "each element type's row must be at the position of its DType");

/// The inverse of dtype_of.
template <DType type>
using TypeFor =
    typename std::remove_cvref_t<decltype(boost::hana::at_c<static_cast<size_t>(type)>(element_types))>::Type;

template <class T, class... Listed>
constexpr int find_row(const boost::hana::basic_tuple<ElementRow<Listed>...>& /*rows*/) {
  int row = 0;
  return ((std::is_same_v<T, Listed> || (++row, false)) || ...) ? row : -1;
}
/// The position of `T` among the element types, or -1.
template <class T>
inline constexpr int row_for = find_row<T>(element_types);

constexpr const DTypeInfo& info(DType type) {
  // As constants, these cost an unoptimised build no calls.
  constexpr const DTypeInfo* rows = dtype_table.data();
  constexpr size_t count = dtype_table.size();
  if (static_cast<size_t>(type) >= count) __builtin_unreachable();  // or GCC 13 warns of the index
  return rows[static_cast<size_t>(type)];
}
constexpr const char* name_of(DType type) { return info(type).name; }
constexpr int64_t bits_of(DType type) { return info(type).bits; }
/// The bytes of one value alone.
constexpr int64_t bytes_of(DType type) { return (info(type).bits + 7) >> 3; }
constexpr const FloatFormat& format_of(DType type) { return *info(type).narrow_format; }
constexpr bool is_signed(DType type) { return info(type).kind == NumberKind::Signed; }
constexpr bool is_unsigned(DType type) { return info(type).kind == NumberKind::Unsigned; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
constexpr bool is_float(DType type) { return info(type).kind == NumberKind::Floating; }
constexpr bool is_narrow_float(DType type) { return is_float(type) && bits_of(type) < 32; }
constexpr bool is_float16(DType type) { return is_float(type) && bits_of(type) == 16; }
/// The two that have a sign and a mantissa, which GPUs convert and multiply.
constexpr bool is_float8(DType type) { return type == DType::Float8E4M3 || type == DType::Float8E5M2; }
constexpr bool is_nibble(DType type) { return info(type).bits == 4; }

/// The integer type of 1, 2, 4 or 8 `bytes`.
constexpr DType integer_type(bool has_sign, int64_t bytes) {
  for (const DTypeInfo& row : dtype_table) {
    if (row.kind == (has_sign ? NumberKind::Signed : NumberKind::Unsigned) && row.bits == 8 * bytes) return row.type;
  }
  __builtin_trap();
}

template <class T>
concept ListedType = row_for<T> >= 0;
template <class T>
concept FloatType = ListedType<T> && is_float(dtype_table[row_for<T>].type);
template <class T>
concept NarrowFloatType = ListedType<T> && is_narrow_float(dtype_table[row_for<T>].type);
template <class T>
concept NibbleType = ListedType<T> && is_nibble(dtype_table[row_for<T>].type);

}  // namespace detail

template <class T>
concept ElementType = detail::ListedType<T> || (std::integral<T> && sizeof(T) <= 8);

/// An integer type such as `char` or `long long` counts as the fixed-width one of its size and sign.
template <ElementType T>
inline constexpr DType dtype_of = detail::ListedType<T> ? detail::dtype_table[detail::row_for<T>].type
                                                        : detail::integer_type(std::is_signed_v<T>, sizeof(T));

namespace detail {

/// The bytes that `count` neighbouring elements of a tensor take.
constexpr int64_t bytes_for(DType type, int64_t count) {
  return is_nibble(type) ? count - count / 2 : count * bytes_of(type);
}
/// The type that the IR holds a value in. It has no 4-bit integers.
constexpr DType held_as(DType type) {
  return is_nibble(type) && is_integer(type) ? integer_type(is_signed(type), 1) : type;
}

/// The type in which arithmetic on `type` is done: C++'s integer promotion, and float for the narrow floats.
constexpr DType promoted(DType type) {
  if (is_narrow_float(type)) return DType::Float;
  return bytes_of(type) < 4 ? DType::Int32 : type;
}

/// The type of `a + b`: C++'s usual arithmetic conversions.
constexpr DType common_type(DType a, DType b) {
  a = promoted(a);
  b = promoted(b);
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (bits_of(a) != bits_of(b)) return bits_of(a) > bits_of(b) ? a : b;
  return is_unsigned(a) ? a : b;
}

/// One scalar whose type is known from elsewhere: a float's bit pattern, or an integer extended to 64 bits.
using Bits = uint64_t;

template <ElementType T>
constexpr Bits to_bits(T value) {
  if constexpr (NarrowFloatType<T>) {
    return value.bits;
  } else if constexpr (std::same_as<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::same_as<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<Bits>(value);
  }
}

template <ElementType T>
constexpr T from_bits(Bits bits) {
  if constexpr (FloatType<T>) {
    using Narrow = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    using Wide = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) <= 2, Narrow, Wide>>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

constexpr float as_float(Bits bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
constexpr double as_double(Bits bits) { return std::bit_cast<double>(bits); }
constexpr int64_t as_integer(Bits bits) { return static_cast<int64_t>(bits); }

/// Keeps the bytes that `type` has and extends them, which is how integers wrap.
constexpr Bits wrap(DType type, Bits bits) {
  const auto unused = static_cast<unsigned>(64 - bits_of(type));
  return is_signed(type) ? static_cast<Bits>(as_integer(bits << unused) >> unused) : bits << unused >> unused;
}

constexpr Bits largest_integer(DType type) {
  return ~Bits{0} >> static_cast<unsigned>(64 - bits_of(type) + (is_signed(type) ? 1 : 0));
}
constexpr Bits smallest_integer(DType type) { return is_signed(type) ? ~largest_integer(type) : 0; }

}  // namespace detail
}  // namespace tile
