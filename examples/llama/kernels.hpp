// The kernels of a Llama model.
#pragma once

#include <tile/lang.hpp>
#include <vector>

namespace llama {

/// Those that read weights end in their form: dense, or the packed orders mma and lanes. Those of a layer come for
/// `many` tokens and for `one`.
std::vector<tile::PrimFunc> all_kernels();

}  // namespace llama
