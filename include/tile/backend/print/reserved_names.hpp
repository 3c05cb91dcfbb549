// The identifiers that a kernel's variables must not take in generated source.
#pragma once

#include <string>
#include <string_view>

#include "tile/ir/op_table.hpp"

namespace tile::detail {

/// Whether generated C, C++ or CUDA gives this identifier a meaning of its own. None starts with an underscore.
inline bool is_reserved_name(const std::string& name) {
  constexpr std::string_view words =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
      " compl concept const const_cast consteval constexpr constinit continue decltype default delete do double"
      " dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace"
      " new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
      " restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local"
      " throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while "
      "xor"
      " xor_eq half bfloat16 float8_e4m3 float8_e5m2 float4_e2m1 float8_e8m0 linux unix i386 main assert errno "
      "offsetof stdin stdout stderr "
      "NULL"
      " NAN INFINITY EOF BUFSIZ HUGE_VAL threadIdx blockIdx blockDim gridDim warpSize uint2 uint4 min max abs fmin "
      "fminf"
      " fmax fmaxf fabs fabsf printf fprintf atomicAdd atomicMax atomicMin atomicCAS atomicAnd atomicOr atomicXor "
      "atomicExch ";
  for (const OpInfo& op : op_table) {
    if (is_math_function(static_cast<Op>(&op - op_table)) && (name == op.name || name == op.name + std::string("f")))
      return true;
  }
  for (const std::string_view prefix : {"tile_", "TILE_", "cuda", "CUDA", "CU_", "M_", "FP_"}) {
    if (name.starts_with(prefix)) return true;
  }
  for (const std::string_view suffix : {"_t", "_MAX", "_MIN", "_WIDTH", "_C", "_BIT"}) {
    if (name.ends_with(suffix)) return true;
  }
  return words.find(" " + name + " ") != std::string_view::npos;
}

}  // namespace tile::detail
