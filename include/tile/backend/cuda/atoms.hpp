// NVIDIA's matrix and copy instructions, as tables. A new one is a row here, its spelling in print/, and its model in
// the simulator.
#pragma once

#include "tile/gpu/atoms.hpp"
#include "tile/target/architecture.hpp"
#include "tile/target/pass_switches.hpp"

namespace tile::detail {

/// In elements, of which two 16-bit ones share each of a thread's 255 registers.
inline constexpr int64_t largest_register_array = 510;

/// The sums of every MMA instruction lie alike.
inline constexpr WarpPiece mma_piece{16, 8, {{{4, 1, 2}, {8, 0, 1}}}, {{{2, 1, 1}, {2, 0, 8}}}};

/// Of a left operand in registers a lane holds whole words. For 16-bit elements that is how the sums lie.
inline constexpr WarpPiece byte_operand_piece{16, 16, {{{4, 1, 4}, {8, 0, 1}}}, {{{4, 1, 1}, {2, 0, 8}}}};
inline constexpr WarpPiece word_operand_piece{16, 4, {{{4, 1, 1}, {8, 0, 1}}}, {{{1, 1, 1}, {2, 0, 8}}}};

/// The lanes of a register tile. Shared memory serves 16-byte loads in half the time if lanes that differ only in their
/// lowest bit, or only in the next, ask for the same address. So one of these bits picks a row and the other a column.
inline constexpr WarpPiece register_tile_lanes{4, 8, {{{2, 0, 1}, {8, 1, 1}, {2, 0, 2}}}, {}};

inline constexpr MatrixAtom thread_atom{.name = "register tiles",
                                        .scope = MmaScope::Thread,
                                        .operand = DType::Float,
                                        .sum = DType::Float,
                                        .depth = 1,
                                        .piece = &register_tile_lanes,
                                        .most_columns = register_tile_lanes.columns,
                                        .mn_major = true};

/// What the tensor cores multiply. wgmma takes all but double.
struct MmaOperand {
  DType type;
  const char* ptx;
  DType sum;
  int64_t depth;
  bool GpuArchitecture::*needs;  // null if all have it
  int64_t exact_depth = 0;
  /// An architecture without `in_one` has only a smaller mma.sync, of which several make up the atom.
  bool GpuArchitecture::*in_one = nullptr;
  int64_t part_rows = mma_piece.rows;
  int64_t part_depth = depth;
};

/// The tensor cores sum 8-bit floats with about 14 bits.
inline constexpr int64_t float8_exact_depth = 128;

inline constexpr MmaOperand mma_operands[] = {
    {DType::Half, "f16", DType::Float, 16, nullptr, 0, &GpuArchitecture::deep_mma, 16, 8},
    {DType::BFloat16, "bf16", DType::Float, 16, &GpuArchitecture::bfloat16},
    {DType::Float, "tf32", DType::Float, 8, &GpuArchitecture::deep_mma},
    {DType::Int8, "s8", DType::Int32, 32, &GpuArchitecture::deep_mma},
    {DType::UInt8, "u8", DType::Int32, 32, &GpuArchitecture::deep_mma},
    {DType::Float8E4M3, "e4m3", DType::Float, 32, &GpuArchitecture::float8, float8_exact_depth},
    {DType::Float8E5M2, "e5m2", DType::Float, 32, &GpuArchitecture::float8, float8_exact_depth},
    {DType::Double, "f64", DType::Double, 8, &GpuArchitecture::deep_mma, 0, &GpuArchitecture::wide_double_mma, 8, 4},
};

inline const MmaOperand& mma_operand(DType type) {
  const auto* row = std::find_if(std::begin(mma_operands), std::end(mma_operands),
                                 [&](const MmaOperand& one) { return one.type == type; });
  ensure(row != std::end(mma_operands), "the tensor cores multiply an instruction's operands");
  return *row;
}

/// ldmatrix transposes only 16-bit elements, and doubles come by ordinary loads.
constexpr MatrixAtom warp_atom(const MmaOperand& operand) {
  return {.name = "mma.sync",
          .scope = MmaScope::Warp,
          .operand = operand.type,
          .sum = operand.sum,
          .depth = operand.depth,
          .piece = &mma_piece,
          .most_columns = mma_piece.columns,
          .a_in_registers = operand.type != DType::Double,
          .mn_major = is_float16(operand.type) || operand.type == DType::Double,
          .exact_depth = operand.exact_depth,
          .a_piece = is_float16(operand.type)       ? nullptr
                     : operand.type == DType::Float ? &word_operand_piece
                                                    : &byte_operand_piece,
          .half_steps = operand.type != DType::Double};
}

constexpr MatrixAtom warpgroup_atom(const MmaOperand& operand) {
  MatrixAtom atom = warp_atom(operand);
  atom.name = "wgmma";
  atom.scope = MmaScope::Warpgroup;
  atom.most_columns = 256;
  atom.asynchronous = true;
  atom.half_steps = false;
  return atom;
}

struct CudaCopyAtom {
  CopyAtom atom;
  bool GpuArchitecture::*needs;  // null if all have it
  bool PassSwitches::*allowed;   // null if no switch takes it away
};

inline constexpr CudaCopyAtom cuda_copy_atoms[] = {
    {{"a vector", CopyKind::Vector, 2, 16}, nullptr, &PassSwitches::allow_vectorize},
    {{"red", CopyKind::VectorAdd, 4, 16}, &GpuArchitecture::vector_atomics, nullptr},
    {{"cp.async", CopyKind::Async, 4, 16}, &GpuArchitecture::async_copy, nullptr},
    {{"TMA", CopyKind::Box, 16, 0, 5, 256, 16, 8},
     &GpuArchitecture::tma,
     &PassSwitches::allow_tma_and_warp_specialized},
    {{"stmatrix", CopyKind::MatrixStore, 16, 16}, &GpuArchitecture::stmatrix, nullptr},
};

}  // namespace tile::detail
