// Ready-made kernels, written in the language alone. Each is a function to call in a TILE_KERNEL's body.
#pragma once

#include "tile/kernels/activations.hpp"
#include "tile/kernels/attention.hpp"
#include "tile/kernels/gemm.hpp"
#include "tile/kernels/operands.hpp"
