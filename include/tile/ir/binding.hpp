// Matching a call's arguments to a kernel's parameters. Every way to run goes through here.
#pragma once

#include "tile/data/arguments.hpp"
#include "tile/data/outputs.hpp"
#include "tile/ir/function.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

using CallValues = SmallVector<Bits, 4 * usual_parameters>;

/// One value per entry of `function.constants`: from a tensor, else from a keyword, else the default. `arguments` holds
/// either the positional arguments of a call or none.
TILE_API CallValues constant_values(const Function& function, const Arguments& arguments);
inline List<Bits> resolve_constants(const Function& function, const Arguments& arguments) {
  const CallValues values = constant_values(function, arguments);
  return {values.begin(), values.end()};
}

/// A host value in the type of `variable`. Floats round; an integer or bool must arrive unchanged.
TILE_API Bits exactly_as(const Function& function, const Variable& variable, DType type, Bits bits);

/// What sm_count() is in the interpreter and the simulator. It is small, so that a block gets several tiles.
inline constexpr int64_t checked_sm_count = 4;

struct Provided {
  std::shared_ptr<void> memory;
  int device = -1;  // a CUDA ordinal, or the host
};
using Provider = FunctionRef<Provided(Provision, size_t bytes)>;

/// An Output starts as zeros. A Workspace is filled with ones, so that a kernel which counts on zeros shows it.
TILE_API Provided provide_on_host(Provision provision, size_t bytes);

struct CompletedCall {
  Arguments arguments{};
  Outputs outputs{};
  List<std::shared_ptr<void>> workspaces{};
};

/// `arguments` with new memory for the Outputs and Workspaces that they leave out.
TILE_API CompletedCall complete_call(const Function& function, const Arguments& arguments, Provider provide);

/// A checked call of a specialised function.
struct Call {
  /// Per parameter its address or value, and then the dynamic extents and strides.
  CallValues values;
  /// What a program has worked out from all but the addresses, and keeps for when the call is made again.
  const void* derived_for = nullptr;
  CallValues derived;

  void* address(size_t parameter) const {
    return reinterpret_cast<void*>(values[parameter]);  // NOLINT(performance-no-int-to-ptr)
  }
};

/// Per parameter, whether the kernel may write it.
TILE_API List<bool> written_parameters(const Function& function);

/// Throws Error, naming the argument, unless the call is valid.
TILE_API Call bind_call(const Function& function, const List<bool>& written, const Arguments& arguments);

/// Throws Error if an argument is known to be on a GPU.
TILE_API void expect_host_memory(const Function& function, const Arguments& arguments);
/// Throws Error if one is known to be on another device than this GPU.
TILE_API void expect_memory_on(int ordinal, const Function& function, const Arguments& arguments);

/// bind_call for the interpreter and the simulator, which take host memory and have the time to find every overlap.
TILE_API Call bind_checked_call(const Function& function, const Arguments& arguments);

/// Where a call keeps the value of a scalar parameter or a dynamic extent.
TILE_API size_t place_in_call(const Function& function, const Variable& variable);

/// The value of an expression over the scalar parameters and dynamic extents.
TILE_API int64_t evaluate_in(const Function& function, const Call& call, const Expr& value);

/// Whether some valid call needs another variant instead.
inline bool assumes_anything(const Function& lowered) {
  return lowered.aligned_tensors || !lowered.assumptions.empty();
}
/// The places of the tensors that must start at a multiple of 16 bytes: those that are not only moved by elements.
TILE_API List<size_t> aligned_parameters(const Function& lowered);
/// Whether `call` keeps what `lowered`, with those `aligned` parameters, assumes.
TILE_API bool can_run(const Function& lowered, const List<size_t>& aligned, const Call& call);
inline bool can_run(const Function& lowered, const Call& call) {
  return can_run(lowered, aligned_parameters(lowered), call);
}

TILE_API size_t parameter_index(const Function& function, const Buffer& tensor);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/binding_impl.hpp"
#endif
