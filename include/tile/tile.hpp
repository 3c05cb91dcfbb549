// The language, the compiler, the checkers and the runtime.
#pragma once

#include "tile/check/interpret.hpp"
#include "tile/check/simulate.hpp"
#include "tile/check/verify.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/parse.hpp"
#include "tile/lang.hpp"
#include "tile/runtime/array.hpp"
#include "tile/runtime/autotune.hpp"
#include "tile/runtime/cpu_threads.hpp"
#include "tile/runtime/estimate.hpp"
#include "tile/runtime/executable.hpp"
#include "tile/runtime/pack_weights.hpp"
#include "tile/runtime/streams.hpp"
#include "tile/runtime/timeline.hpp"
#include "tile/runtime/timing.hpp"
#include "tile/support/version.hpp"
