// The back end for processors, through C.
#pragma once

#include "tile/backend/backend.hpp"
#include "tile/backend/c/print/print.hpp"

namespace tile::detail {

struct CBackend {
  static constexpr std::string_view kind = "c";

  static Capabilities capabilities(const Target& target, const PassSwitches& /*switches*/) {
    constexpr int64_t cache_line = 64;
    constexpr int64_t stack_bytes = 256;
    // Tiles share no bytes, since using them for another type would break C's aliasing rules.
    return {.architecture = target.architecture(),
            .memory = {.title = "Scratch memory", .alignment = cache_line, .largest_local = stack_bytes},
            .no_grid_barrier = "in C",
            .vector_bytes = cpu_of(target).vector_bytes};
  }

  static std::string print(const Function& lowered) { return print_c(lowered); }
};

static_assert(Backend<CBackend>);

}  // namespace tile::detail
