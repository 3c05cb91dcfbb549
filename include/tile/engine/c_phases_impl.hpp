// The order of the passes for C.
#pragma once

#include "tile/backend/c/backend.hpp"
#include "tile/backend/c/contract_tiles.hpp"
#include "tile/backend/c/forward_copies.hpp"
#include "tile/backend/c/fuse_loops.hpp"
#include "tile/backend/c/gemm/deepen_gemms.hpp"
#include "tile/backend/c/gemm/lower_gemms.hpp"
#include "tile/backend/c/lower_operations_to_loops.hpp"
#include "tile/backend/c/prefetch_next_block.hpp"
#include "tile/backend/c/prefetch_streams.hpp"
#include "tile/backend/c/remove_gpu_features.hpp"
#include "tile/backend/c/serialize_threads.hpp"
#include "tile/backend/c/split_blocks.hpp"
#include "tile/backend/c/tiles_to_grid.hpp"
#include "tile/backend/c/vectorize/stream_stores.hpp"
#include "tile/backend/c/vectorize/vectorize_loops.hpp"
#include "tile/engine/backends.hpp"
#include "tile/engine/shared_phases.hpp"
#include "tile/passes/add_guards.hpp"
#include "tile/passes/expand_private_locals.hpp"
#include "tile/passes/flatten_buffers.hpp"
#include "tile/passes/pack_memory.hpp"
#include "tile/passes/run_as_written.hpp"

namespace tile::detail {

inline void legalize_for_c(PassRunner& run, const Target& target) {
  const Capabilities capabilities = CBackend::capabilities(target, run.function.switches);
  bind_to_target(run, target, capabilities);
  run(cpu::TilesToGrid());
  run(RunAsWritten());
  run(RemoveGpuFeatures());
  make_loops_plain(run, capabilities);
  run(ExpandPrivateLocals());
  run(SerializeThreads());
  run(cpu::ForwardCopies());
  run(cpu::LowerOperationsToLoops());
  run(cpu::FuseLoops());
  run(cpu::ContractTiles());
  run(cpu::DeepenGemms());
  run(cpu::LowerGemms());
  run(cpu::SplitBlocks());
  run(cpu::PrefetchNextBlock());
  run(AddGuards());
  run(Simplify());
}

inline void optimize_for_c(PassRunner& run) {
  const Capabilities capabilities = CBackend::capabilities(run.function.target.value(), run.function.switches);
  run(PackMemory(), capabilities);
  run(FlattenBuffers());
  run(Simplify());
  run(cpu::PrefetchStreams());
  run(cpu::VectorizeLoops());
  run(cpu::StreamStores());
  prepare_for_printing(run, capabilities);
}

TILE_API BackendEntry c_backend() { return BackendEntry::of<CBackend>(legalize_for_c, optimize_for_c, Form::NoRoles); }

}  // namespace tile::detail
