// The instructions that multiply narrow types, as a table. A new one is a row here.
//
// All of them take their operands as 32-bit words, each of which holds a K-group: 2 or 4 elements that follow each
// other along K. They add the dot product of a word of A and a word of B to a 32-bit sum. So a gemm on them is a gemm
// of words, whose packing and register tiles are those of floats.
#pragma once

#include <optional>

#include "tile/data/dtype.hpp"
#include "tile/support/error.hpp"
#include "tile/support/text.hpp"
#include "tile/target/cpu_architecture.hpp"

namespace tile::detail::cpu {

struct MicroKernel {
  std::string_view name;  // in reports and scripts
  DType operand;          // B's
  int group;              // bytes in groups of 2 are widened as they are packed
  VectorUnit unit;
  CpuFeature needs;
  /// For AMX the mnemonic. Otherwise the assembly of sum += a . b, which may use the register t.
  const char* assembly;
  /// The instruction takes bytes of the other sign than A has. So A's top bits are flipped, which moves it by 128, and
  /// what that adds to each column is taken away again.
  bool flips_a = false;
  CpuFeature unless = NoFeature;
  /// 2 if a vector is a square: two words each of two rows of A, the same of two columns of B, or their four sums.
  int side = 1;
  DType a = operand;

  DType sum() const { return is_float(operand) ? DType::Float : DType::Int32; }
  bool is_amx() const { return needs == Amx; }
  bool runs_on(const CpuArchitecture& cpu) const {
    return unit == cpu.unit && cpu.has(needs) && (cpu.features & unless) == 0;
  }
  /// bfloat16 holds every 8-bit float.
  bool takes(DType type) const {
    return type == operand || (is_float(operand) && is_float(type) && bytes_of(type) == 1);
  }
  /// The row for an A of this type. Bytes of the other sign are widened as they are, or need the flip or undo it.
  std::optional<MicroKernel> for_a_of(DType type) const {
    if (is_float(operand) ? takes(type) : type == a) return *this;
    if (is_float(operand) || (type != DType::Int8 && type != DType::UInt8) || is_amx() || side == 2)
      return std::nullopt;
    MicroKernel row = *this;
    row.a = type;
    row.flips_a = group == 4 && !flips_a;
    return row;
  }
};

/// Each of AMX's registers is set to hold this many rows of this many words.
inline constexpr int64_t amx_side = 16;
inline constexpr uint32_t top_bits = 0x80808080;

inline constexpr const char* multiply_add_shorts = "vpmaddwd %[b], %[a], %[t]; vpaddd %[t], %[sum], %[sum]";

/// The first row that suits is taken. Processors with AMX are faster with float than with vdpbf16ps.
inline constexpr MicroKernel micro_kernels[] = {
    {"amx_bfloat16", DType::BFloat16, 2, VectorUnit::Avx512, Amx, "tdpbf16ps"},
    {"amx_int8", DType::Int8, 4, VectorUnit::Avx512, Amx, "tdpbssd"},
    {"amx_uint8", DType::UInt8, 4, VectorUnit::Avx512, Amx, "tdpbuud"},
    {"amx_uint8_int8", DType::Int8, 4, VectorUnit::Avx512, Amx, "tdpbusd", false, NoFeature, 1, DType::UInt8},
    {"amx_int8_uint8", DType::UInt8, 4, VectorUnit::Avx512, Amx, "tdpbsud", false, NoFeature, 1, DType::Int8},
    {"avx512bf16", DType::BFloat16, 2, VectorUnit::Avx512, Avx512Bf16, "vdpbf16ps %[b], %[a], %[sum]", false, Amx},
    {"avx512vnni_int8", DType::Int8, 4, VectorUnit::Avx512, Avx512Vnni, "vpdpbusd %[b], %[a], %[sum]", true},
    {"avx512vnni_uint8", DType::UInt8, 4, VectorUnit::Avx512, Avx512Vnni, "vpdpbusd %[a], %[b], %[sum]", true},
    {"avx512_int8", DType::Int8, 2, VectorUnit::Avx512, NoFeature, multiply_add_shorts},
    {"avx512_uint8", DType::UInt8, 2, VectorUnit::Avx512, NoFeature, multiply_add_shorts},
    {"avxvnni_int8", DType::Int8, 4, VectorUnit::Avx2, AvxVnni, "%{vex%} vpdpbusd %[b], %[a], %[sum]", true},
    {"avxvnni_uint8", DType::UInt8, 4, VectorUnit::Avx2, AvxVnni, "%{vex%} vpdpbusd %[a], %[b], %[sum]", true},
    {"avx2_int8", DType::Int8, 2, VectorUnit::Avx2, NoFeature, multiply_add_shorts},
    {"avx2_uint8", DType::UInt8, 2, VectorUnit::Avx2, NoFeature, multiply_add_shorts},
    {"bfmmla", DType::BFloat16, 2, VectorUnit::Neon, ArmBf16, "bfmmla %[sum].4s, %[a].8h, %[b].8h", false, NoFeature,
     2},
    {"smmla", DType::Int8, 4, VectorUnit::Neon, ArmI8mm, "smmla %[sum].4s, %[a].16b, %[b].16b", false, NoFeature, 2},
    {"ummla", DType::UInt8, 4, VectorUnit::Neon, ArmI8mm, "ummla %[sum].4s, %[a].16b, %[b].16b", false, NoFeature, 2},
    {"usmmla", DType::Int8, 4, VectorUnit::Neon, ArmI8mm, "usmmla %[sum].4s, %[a].16b, %[b].16b", false, NoFeature, 2,
     DType::UInt8},
    {"neon_bfloat16", DType::BFloat16, 2, VectorUnit::Neon, ArmBf16, "bfdot %[sum].4s, %[a].8h, %[b].8h"},
    {"neon_int8", DType::Int8, 4, VectorUnit::Neon, ArmDot, "sdot %[sum].4s, %[a].16b, %[b].16b"},
    {"neon_uint8", DType::UInt8, 4, VectorUnit::Neon, ArmDot, "udot %[sum].4s, %[a].16b, %[b].16b"},
};

/// The name may come from a script.
inline const MicroKernel& micro_kernel_named(const std::string& name, const CpuArchitecture& cpu) {
  for (const MicroKernel& row : micro_kernels) {
    if (row.name == name && row.runs_on(cpu)) return row;
  }
  fail({}, "-march={} has no micro-kernel `{}`. Lower the kernel again for this target", cpu.full_name(),
       printable(name));
}

}  // namespace tile::detail::cpu
