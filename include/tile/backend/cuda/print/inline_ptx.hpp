// What the spellings of CUDA's instructions are made of. An instruction is printed as a call to a small helper that
// holds its inline PTX, so that a kernel's body stays readable and the file needs no header.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/backend/print/printer.hpp"

namespace tile::detail::ptx {

using Texts = std::vector<std::string>;

inline const GpuArchitecture& gpu(const Printer& p) { return gpu_of(p.function.target.value()); }
inline const char* ptx_type(DType narrow_float) { return mma_operand(narrow_float).ptx; }

/// (a & b) | c. Of two literals ptxas would make two instructions, since one can hold only one.
inline std::string and_or(Printer& p) {
  return p.out.helper("unsigned", "tile_and_or", "unsigned a, unsigned b, unsigned c",
                      "asm(\"lop3.b32 %0, %0, %1, %2, 0xea;\" : \"+r\"(a) : \"r\"(b), \"r\"(c));\nreturn a;");
}

inline std::string pointer(Printer& p, const Access& access) { return "&" + p.element(access); }
/// 16-bit registers as the 32-bit words that instructions take.
inline std::string words(Printer& p, const Access& access) { return "(unsigned*)" + pointer(p, access); }
/// In shared memory. The index is added in 32 bits, since NVRTC's pointers there have 64, and it then fails to fold
/// constant steps into instructions.
inline std::string address(Printer& p, const Access& access) {
  const std::string function = p.out.helper("unsigned", "tile_address", "const void* tile, int index, int bytes",
                                            "return (unsigned)__cvta_generic_to_shared(tile) + index * bytes;");
  if (access.indices.empty()) return formatted("{}({}, 0, 0)", function, pointer(p, access));
  return formatted("{}({}, {}, {})", function, p.base(access.buffer), p.bare(access.indices[0]),
                   bytes_of(access.buffer->type));
}

/// `pattern` with the numbers from `first`, `count` times over.
inline std::string numbered(const char* pattern, int64_t first, int64_t count) {
  std::string list;
  for (int64_t i = 0; i < count; ++i)
    list += (i == 0 ? "" : ", ") + formatted_list(pattern, {format_argument(first + i)});
  return list;
}

inline std::string assembly(const std::string& ptx, const std::string& outputs = "", const std::string& inputs = "") {
  const char* gap = ptx.size() + outputs.size() + inputs.size() > 80 ? "\n    " : " ";
  return formatted(R"(asm volatile("{}"{}: {}{}: {} : "memory");)", ptx, gap, outputs, outputs.empty() ? "" : gap,
                   inputs);
}

/// Defines a helper that gives nothing, and calls it.
inline void invoke(Printer& p, const std::string& name, const std::string& parameters, const std::string& body,
                   const Texts& arguments) {
  p.out.line(formatted("{}({});", p.out.helper("void", name, parameters, body), join(arguments, ", ")));
}

}  // namespace tile::detail::ptx
