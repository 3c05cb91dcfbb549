// Atomic updates of elements and regions, and the memory orders that they take.
#pragma once

#include "tile/lang/tile_ops.hpp"

namespace tile {

/// What a block did before an atomic that releases is seen by a block after an atomic that acquires and reads its
/// result.
enum class MemoryOrder : uint8_t { Relaxed, Acquire, Release, AcquireRelease };

namespace detail {

template <Op op, class T>
constexpr void check_atomic() {
  static_assert(has_atomics(dtype_of<T>),
                "tile: atomics take 16-bit floats and 32- and 64-bit elements. Accumulate in float or int32_t");
  static_assert(!has_atomics(dtype_of<T>) || !needs_integers(op) || std::integral<T>,
                "tile: a bitwise atomic needs integers. Declare the tensor as uint32_t");
}

inline ExprRef between_fences(MemoryOrder order, SourceLocation where, FunctionRef<ExprRef()> atomic) {
  if (order == MemoryOrder::Release || order == MemoryOrder::AcquireRelease) recorder().fence(where);
  const ExprRef old = atomic();
  if (order == MemoryOrder::Acquire || order == MemoryOrder::AcquireRelease) recorder().fence(where);
  return old;
}

template <Op op, class T, Scope scope, size_t rank>
Value<T> atomic(const Element<T, scope, rank>& target, const Located& value, MemoryOrder order, bool gives_old = true) {
  check_atomic<op, T>();
  return Value<T>(between_fences(order, value.location, [&] {
    return recorder().atomic(op, target.point(), value.value, gives_old, value.location);
  }));
}

}  // namespace detail

/// Updates one element and gives its old value, or each element of a region from a tile or by one scalar.
#define TILE_DETAIL_ATOMIC(function, op)                                                                   \
  template <class T, detail::Scope scope, size_t rank>                                                     \
  Value<T> function(const Element<T, scope, rank>& target, const detail::Located& value,                   \
                    MemoryOrder order = MemoryOrder::Relaxed) {                                            \
    return detail::atomic<detail::Op::op>(target, value, order);                                           \
  }                                                                                                        \
  template <detail::TileLike Target>                                                                       \
  void function(const Target& target, const detail::Located& value) {                                      \
    detail::check_atomic<detail::Op::op, typename Target::ElementT>();                                     \
    detail::recorder().atomic_fill(detail::Op::op, target.region(), value.value, value.location);          \
  }                                                                                                        \
  template <detail::RegionOperand Target, detail::TileLike Source, class Option = detail::NoOption>        \
  void function(const Target& target, const Source& source, const Option& option = {},                     \
                SourceLocation where = SourceLocation::here()) {                                           \
    detail::OptionSet<detail::IdOption>::check<false, Option>();                                           \
    detail::check_same_shape<Source, Target>();                                                            \
    const auto record = [&] {                                                                              \
      detail::recorder().atomic_update(detail::Op::op, detail::region_of(target), source.region(), where); \
    };                                                                                                     \
    detail::record_with_id(where, record, option);                                                         \
  }
TILE_DETAIL_ATOMIC(atomic_add, Add)
TILE_DETAIL_ATOMIC(atomic_max, Max)
TILE_DETAIL_ATOMIC(atomic_min, Min)
TILE_DETAIL_ATOMIC(atomic_and, BitAnd)
TILE_DETAIL_ATOMIC(atomic_or, BitOr)
TILE_DETAIL_ATOMIC(atomic_xor, BitXor)
TILE_DETAIL_ATOMIC(atomic_exchange, Exchange)
#undef TILE_DETAIL_ATOMIC

/// Stores `desired` if the element has the bits of `expected`, and gives its old value either way.
template <class T, detail::Scope scope, size_t rank>
Value<T> atomic_compare_exchange(const Element<T, scope, rank>& target, const detail::Located& expected,
                                 const detail::Located& desired, MemoryOrder order = MemoryOrder::Relaxed) {
  detail::check_atomic<detail::Op::CompareExchange, T>();
  return Value<T>(detail::between_fences(order, desired.location, [&] {
    return detail::recorder().compare_exchange(target.point(), expected.value, desired.value, desired.location);
  }));
}

template <class T, detail::Scope scope, size_t rank>
Value<T> atomic_load(const Element<T, scope, rank>& source, MemoryOrder order = MemoryOrder::Relaxed,
                     SourceLocation where = SourceLocation::here()) {
  return detail::atomic<detail::Op::Keep>(source, {0, where}, order);
}

template <class T, detail::Scope scope, size_t rank>
void atomic_store(const Element<T, scope, rank>& target, const detail::Located& value,
                  MemoryOrder order = MemoryOrder::Relaxed) {
  detail::atomic<detail::Op::Exchange>(target, value, order, false);
}

}  // namespace tile
