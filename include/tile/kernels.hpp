// Ready-made kernels, written in the language alone. Each is a function to call in a TILE_KERNEL's body.
#pragma once

#include "tile/kernels/operands.hpp"
