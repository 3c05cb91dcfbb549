// Turns the optimiser off for unoptimized_passes.hpp. All that the passes include from elsewhere comes first, since
// it would otherwise stay unoptimised for the rest of the user's file too. tools/check-headers finds what is missing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tile/arith/context.hpp"
#include "tile/arith/gap.hpp"
#include "tile/engine/module_type.hpp"
#include "tile/ir/address_space.hpp"
#include "tile/ir/argument_overlap.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/gemm_plan.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/merged_launch.hpp"
#include "tile/ir/names.hpp"
#include "tile/ir/persistent.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/variant_rule.hpp"
#include "tile/ir/verify.hpp"
#include "tile/ir/verify_input.hpp"
#include "tile/layout/compose.hpp"
#include "tile/layout/standard.hpp"
#include "tile/target/capabilities.hpp"

#if defined(__OPTIMIZE__) && !defined(TILE_COMPILED) && !defined(TILE_IMPLEMENTATION)
#define TILE_DETAIL_UNOPTIMIZED  // GCC 16 undefines __OPTIMIZE__ until the options are popped
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC push_options
#pragma GCC optimize("O0")
#endif
#endif
