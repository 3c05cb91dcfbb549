// Ready-made kernels, written in the language alone. Each is a function to call in a TILE_KERNEL's body.
#pragma once

#include "tile/kernels/activations.hpp"
#include "tile/kernels/attention.hpp"
#include "tile/kernels/elementwise.hpp"
#include "tile/kernels/experts.hpp"
#include "tile/kernels/gemm.hpp"
#include "tile/kernels/gemv.hpp"
#include "tile/kernels/integer_gemm.hpp"
#include "tile/kernels/operands.hpp"
#include "tile/kernels/packed_weights.hpp"
#include "tile/kernels/quantize.hpp"
#include "tile/kernels/rope.hpp"
#include "tile/kernels/rows.hpp"
#include "tile/kernels/sampling.hpp"
#include "tile/kernels/weight_formats.hpp"
