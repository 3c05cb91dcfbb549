// The passes, as header-only mode has them. It builds them again in each file that compiles a kernel, and optimising
// them would be two fifths of that time. Lowering gains little by it, since it mostly runs in the IR and the analyzer.
#pragma once

#include "tile/engine/unoptimized_prelude.hpp"

// After the prelude.
#include "tile/engine/c_phases_impl.hpp"
#ifndef TILE_NO_CUDA
#include "tile/engine/cuda_phases_impl.hpp"
#endif

#ifdef TILE_DETAIL_UNOPTIMIZED
#undef TILE_DETAIL_UNOPTIMIZED
#ifdef __clang__
#pragma clang optimize on
#else
#pragma GCC pop_options
#endif
#endif
