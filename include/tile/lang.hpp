// The language alone. <tile/tile.hpp> adds the compiler and the runtime.
#pragma once

#include "tile/lang/annotations.hpp"
#include "tile/lang/atomics.hpp"
#include "tile/lang/combine.hpp"
#include "tile/lang/control.hpp"
#include "tile/lang/device_function.hpp"
#include "tile/lang/extents.hpp"
#include "tile/lang/loops.hpp"
#include "tile/lang/packed_tensor.hpp"
#include "tile/lang/prim_func.hpp"
#include "tile/lang/print.hpp"
#include "tile/lang/random.hpp"
#include "tile/lang/reductions.hpp"
#include "tile/lang/schedule.hpp"
#include "tile/lang/sort.hpp"
#include "tile/lang/tile_ops.hpp"
#include "tile/lang/views.hpp"
#include "tile/lang/warp.hpp"

#ifdef TILE_COMPILED
#include "tile/lang/trace/traced.hpp"
#endif
