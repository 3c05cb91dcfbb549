#pragma once

#include "tile/backend/c/contract_tiles.hpp"
#include "tile/backend/c/deepen_gemms.hpp"
#include "tile/backend/c/forward_copies.hpp"
#include "tile/backend/c/fuse_loops.hpp"
#include "tile/backend/c/lower_gemm.hpp"
#include "tile/backend/c/lower_operations.hpp"
#include "tile/backend/c/prefetch_next_block.hpp"
#include "tile/backend/c/serialize_threads.hpp"
#include "tile/backend/c/stream_stores.hpp"
#include "tile/backend/c/vectorize_loops.hpp"
#include "tile/engine/c_phases.hpp"
#include "tile/passes/add_guards.hpp"
#include "tile/passes/flatten_buffers.hpp"
#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/limit_unrolling.hpp"
#include "tile/passes/narrow_indices.hpp"
#include "tile/passes/number_blocks.hpp"
#include "tile/passes/pack_memory.hpp"
#include "tile/passes/restrict_tensors.hpp"
#include "tile/passes/simplify.hpp"

namespace tile::detail {

TILE_API void legalize_for_c(PassRunner& run) {
  run("expand_private_locals", expand_private_locals);
  run("serialize_threads", serialize_threads);
  run("forward_copies", cpu::forward_copies);
  run("lower_operations_to_loops", cpu::lower_operations_to_loops);
  run("fuse_loops", cpu::fuse_loops);
  run("contract_tiles", cpu::contract_tiles);
  run("deepen_gemms", cpu::deepen_gemms);
  run("lower_gemms", cpu::lower_gemms);
  run("prefetch_next_block", cpu::prefetch_next_block);
  run("add_guards", add_guards);
  run("simplify", simplify);
}

TILE_API void optimize_for_c(PassRunner& run) {
  run("pack_memory", pack_memory);
  run("flatten_buffers", flatten_buffers);
  run("simplify", simplify);
  run("vectorize_loops", cpu::vectorize_loops);
  run("stream_stores", cpu::stream_stores);
  run("narrow_indices", narrow_indices);
  run("number_blocks", number_blocks);
  run("limit_unrolling", limit_unrolling);
  run("restrict_tensors", restrict_tensors);
}

}  // namespace tile::detail
