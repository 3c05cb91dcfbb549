// Counts what a launch does, from its tile operations. Lowering a kernel takes a hundred times as long, which is too
// long to do for each candidate, so this asks the same planner for each gemm's instruction and predicts the rest.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/fragment_lives.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/engine/cost/workload.hpp"
#include "tile/gpu/lower/orient_gemms.hpp"
#include "tile/gpu/lower/split_reductions.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/rename.hpp"
#include "tile/support/small_vector.hpp"

namespace tile::detail {

/// A launch's Workload for any values of the dynamic extents and scalars.
class LaunchSurvey {
 public:
  using Values = FunctionRef<Bits(const Variable&)>;

  /// `gpu` is null for a CPU. `typical` has what some tensors' integers are taken to be.
  LaunchSurvey(Launch written, const GpuCapabilities* gpu, const Map<Buffer, Expr>& typical)
      : gpu_(gpu), typical_(typical), launch_(std::move(written)) {
    launch_.body = without_constant_branches(launch_.body);
    List<Note> unused;
    if (gpu != nullptr) launch_ = spread_over_blocks(launch_, *gpu, unused);
    if (gpu != nullptr && contains<Gemm>(launch_.body) && !contains<Schedule>(launch_.body))
      launch_.body = GemmOrienter(launch_, *gpu, unused).result();
    launch_.body = without_schedule(launch_.body);
    describe_blocks();
    loops_.push_back({{}, 1});
    count(launch_.body, 0, 1);
    if (gpu != nullptr) find_occupancy();
    gpu_ = nullptr;
  }

  /// Whether the tiles fit the target at all.
  bool fits() const { return fixed_.resident > 0; }

  /// Whether the time depends on this dynamic extent or scalar, other than through the size of a tensor.
  bool depends_on(const Variable& variable) const {
    const auto uses_it = [&](const Expr& value) { return uses(value, variable); };
    return any_of(tile_axes_, uses_it) || any_of(loops_, [&](const Counted& loop) { return uses_it(loop.runs); });
  }

  Workload at(Values values) const {
    int64_t place = 0;
    const auto value_of = [&](const Expr& value) {
      const auto lookup = [&](const Variable& variable) {
        return variable == place_ ? to_bits(place) : values(variable);
      };
      return std::max(0.0, to_double(value->type, is_literal(value) ? value->bits : evaluate(value, lookup)));
    };
    Workload work = fixed_;
    work.tiles = work.blocks = static_cast<double>(blocks_per_tile_);
    for (const Expr& extent : tile_axes_) work.tiles *= value_of(extent);
    for (const Expr& extent : launch_.grid) work.blocks *= value_of(extent);
    if (!persistent_) work.blocks = work.tiles;
    for (const Counted& loop : loops_) {
      LoopWork& counted = work.loops.emplace_back(LoopWork{loop.each, 0, 0, loop.stages});
      // The mean over the first, middle and last tile, by Simpson's rule.
      for (place = 0; place <= (loop.varies ? last_place : 0); ++place) {
        const double runs = value_of(loop.runs);
        counted.runs += runs * (!loop.varies ? 1 : place == 1 ? 4.0 / 6 : 1.0 / 6);
        counted.longest = std::max(counted.longest, runs);
      }
    }
    for (const auto& [tensor, transfers] : transfers_) {
      SmallVector<double, 8> shape;
      for (const Expr& extent : tensor->shape) shape.push_back(value_of(extent));
      add_traffic(work, declared_type(*tensor), {shape.data(), shape.size()}, transfers);
    }
    return work;
  }

 private:
  struct Counted {
    WorkCounts each;
    Expr runs;
    int64_t stages = 0;
    bool varies = false;  // between tiles
    int64_t stage_bytes = 0;
  };
  struct Transfer {
    size_t loop;
    double bytes;       // away from the tensor's edges
    List<int64_t> box;  // per axis of the tensor
    bool stores;
    int64_t receivers;
  };

  /// Of one tensor.
  static void add_traffic(Workload& work, DType type, std::span<const double> shape, const List<Transfer>& transfers) {
    double size = static_cast<double>(bits_of(type)) / 8;
    for (const double extent : shape) size *= extent;
    double moved = 0;
    double fetched = 0;
    for (const Transfer& transfer : transfers) {
      double bytes = transfer.bytes;
      for (size_t axis = 0; axis < shape.size(); ++axis) bytes *= share_inside(shape[axis], transfer.box[axis]);
      LoopWork& loop = work.loops[transfer.loop];
      (transfer.stores ? loop.each.stored_bytes : loop.each.loaded_bytes) += bytes;
      moved += bytes * loop.runs * work.tiles;
      if (transfer.stores) continue;
      loop.each.fetched_bytes += bytes / static_cast<double>(transfer.receivers);
      fetched += bytes / static_cast<double>(transfer.receivers) * loop.runs * work.tiles;
      if (const size_t rows = shape.size() - 2; shape.size() > 1)
        loop.each.padding_bytes += transfer.bytes * share_padded(shape[rows], transfer.box[rows]);
    }
    work.memory_bytes += std::min(moved, size);
    work.missed_bytes += std::min(fetched, early_readers * size);
  }

  static constexpr double early_readers = 8;  // the blocks that may all miss the cache on one line
  static constexpr int64_t last_place = 2;
  static constexpr int64_t unknown_iterations = 16;  // of a loop that the data end
  static constexpr int largest_count = 512;          // in nodes

  /// Tiles are taken to cover an axis once, from its start.
  static double share_inside(double extent, int64_t box) {
    const auto width = static_cast<double>(box);
    return box <= 1 || extent <= 0 ? 1 : extent / (std::ceil(extent / width) * width);
  }

  /// Of the last tile's rows. fill_missing_rows replaces all but a few by a second copy, which costs as much as those.
  static double share_padded(double extent, int64_t box) {
    const auto height = static_cast<double>(box);
    const double missing = box <= 1 ? 0 : std::ceil(extent / height) - extent / height;
    constexpr double few = 16;
    return std::min(missing, few / height);
  }

  static Block without_constant_branches(const Block& body) {
    return rewrite(body, [](const Stmt& stmt) {
      const auto* branch = stmt.as<Branch>();
      const Expr known = branch != nullptr ? Analyzer().simplify(branch->condition) : Expr();
      return branch == nullptr || !is_literal(known) ? Block{stmt}
             : known->bits != 0                      ? branch->then
                                                     : branch->otherwise;
    });
  }

  /// `value` in terms of the call and of `place_`. Undefined if it depends on data, or may divide by zero. The minimum
  /// of data and a bound is taken to be that bound, and a condition on data to hold.
  Expr known(const Expr& value) const {
    if (value->op == Op::Load) {
      const Expr* typical = typical_.find(value->buffer);
      return typical != nullptr ? cast_to(value->type, *typical) : Expr();
    }
    if (value->variable) return named_.contains(value->variable) ? named_.at(value->variable) : value;
    Exprs args;
    for (const Expr& arg : value->args) args.push_back(known(arg));
    if (value->op == Op::Min && args[0].defined() != args[1].defined()) return args[args[0].defined() ? 0 : 1];
    if (value->op == Op::Select && !args[0].defined()) return args[1];
    if (!all_of(args, [](const Expr& arg) { return arg.defined(); })) return {};
    if (is_division(value->op) && !is_float(value->type)) args[1] = maximum(args[1], number(value->type, 1));
    const Expr result = args.empty() ? value : Analyzer().simplify(with_args(value, args));
    return result->size <= largest_count ? result : Expr();
  }
  Expr iterations(const Expr& extent) const {
    const Expr count = known(extent);
    return count.defined() ? Analyzer().simplify(maximum(cast_to(index_type, count), 0)) : unknown_iterations;
  }

  /// The blocks of a cluster take neighbouring tiles, and one at an edge waits with the others.
  void add_tile_axis(const Variable& index, const Expr& extent, size_t axis) {
    const Expr count = iterations(extent);
    const int64_t together = multicasts_ && axis < launch_.cluster.size() ? integer_of(launch_.cluster[axis]) : 1;
    tile_axes_.push_back(ceil_div(count, together) * together);
    named_[index] = floor_div(maximum(count - 1, 0) * place_, last_place);
    if (together > 1) clustered_.emplace_back(index, together);
    fixed_.cluster *= together;
  }

  void describe_blocks() {
    const bool has_clusters = gpu_ != nullptr && gpu_->clusters;
    const int64_t spread = has_clusters && launch_.spread.defined() ? integer_of(launch_.spread) : 1;
    fixed_.cluster = blocks_per_tile_ = launch_.cluster_size * spread;
    share_ = 1 / static_cast<double>(spread);
    walk(launch_.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      has_producer_ = has_producer_ || (gpu_ != nullptr && gpu_->warp_specialization && loop != nullptr &&
                                        loop->kind == LoopKind::Pipelined && contains<Gemm>(loop->body));
    });
    multicasts_ = has_producer_ && gpu_->multicast;
    persistent_ = any_of(launch_.body, [](const Stmt& stmt) { return stmt.is<PersistentFor>(); });
    threads_ = integer_of(launch_.threads);
    if (has_producer_ && persistent_ && launch_.ping_pong.defined() && threads_ % (2 * gpu_->warpgroup_threads()) == 0)
      fixed_.sets = 2;
    threads_ /= fixed_.sets;
    fixed_.warps = ceil_div(threads_, int64_t{warp_lanes});
    fixed_.dependent = launch_.dependent && gpu_ != nullptr && gpu_->dependent_launch;
    for (size_t axis = 0; axis < launch_.blocks.size(); ++axis) {
      named_[launch_.blocks[axis]] = 0;
      if (!persistent_) add_tile_axis(launch_.blocks[axis], launch_.grid[axis], axis);
    }
    named_[launch_.thread] = 0;
    if (launch_.rank) named_[launch_.rank] = launch_.cluster_size - 1;  // which has the largest share
  }

  size_t add_loop(const Expr& runs) {
    const Expr simple = Analyzer().simplify(runs);
    loops_.push_back({{}, simple, 0, uses(simple, place_)});
    return loops_.size() - 1;
  }

  void count_loop(const For& loop, size_t outer, double times) {
    const Expr extent = iterations(loop.extent);
    named_[loop.variable] = floor_div(extent, 2);
    if (loop.kind != LoopKind::Pipelined && is_literal(extent))
      return count(loop.body, outer, times * static_cast<double>(integer_of(extent)));
    const size_t inner = add_loop(loops_[outer].runs * extent * static_cast<int64_t>(std::ceil(times)));
    if (loop.kind == LoopKind::Pipelined && gpu_ != nullptr) loops_[inner].stages = integer_of(loop.stages);
    is_only_gemms_ = loop.kind == LoopKind::Pipelined && all_of(loop.body, [](const Stmt& stmt) {
                       return KindList<Gemm, Let, Allocate>::holds(stmt) || TileLoad::of(stmt).has_value();
                     });
    count(loop.body, inner, 1);
    is_only_gemms_ = false;
  }

  /// A condition on the data is taken to hold. The first block of a split cluster, which ends the tile, takes longest.
  void count_branch(const Branch& branch, size_t outer, double times) {
    const Expr taken = launch_.rank && uses(branch.condition, launch_.rank) ? Expr() : known(branch.condition);
    if (!taken.defined() || loops_[outer].stages > 0 || uses(taken, place_)) return count(branch.then, outer, times);
    const Expr runs = loops_[outer].runs;
    count(branch.then, add_loop(choose(taken, runs, 0)), times);
    if (!branch.otherwise.empty()) count(branch.otherwise, add_loop(choose(taken, 0, runs)), times);
  }

  /// Adds `times` runs of `block` to each run of loop number `at`.
  void count(const Block& block, size_t at, double times) {
    for (const Stmt& stmt : block) {
      if (const auto* let = stmt.as<Let>()) {
        named_[let->variable] = known(let->value);
        definitions_[let->variable] = let->value;
        const double round_trips = loops_[at].each.round_trips;
        count_elements({stmt}, {}, at, times);
        // The producer looks up where a tile is, as in a table of pages, iterations ahead.
        if (has_producer_ && loops_[at].stages > 1) loops_[at].each.round_trips = round_trips;
      } else if (const auto* tiles = stmt.as<PersistentFor>()) {
        named_[tiles->row] = named_[tiles->column] = 0;
        if (tile_axes_.empty())
          add_tile_axis(tiles->row, tiles->rows, 0), add_tile_axis(tiles->column, tiles->columns, 1);
        count(tiles->body, at, times);
      } else if (const auto* loop = stmt.as<For>()) {
        count_loop(*loop, at, times);
      } else if (const auto* branch = stmt.as<Branch>()) {
        count_branch(*branch, at, times);
      } else if (const auto* endless = stmt.as<Loop>()) {
        count(endless->body, at, times * unknown_iterations);
      } else if (const auto* region = stmt.as<PerThread>()) {
        count_parallel({{launch_.thread}, {threads_}, region->body}, at, times);
      } else {
        for (const Variable& variable : bound_by(stmt)) named_[variable] = {};
        count_operation(stmt, at, times);
      }
    }
  }

  void count_operation(const Stmt& stmt, size_t at, double times) {
    if (const auto* tile = stmt.as<Allocate>()) {
      if (tile->buffer->scope == Scope::Shared) fixed_.shared_bytes += bytes_in(tile->buffer);
    } else if (const auto* gemm = stmt.as<Gemm>()) {
      count_gemm(*gemm, loops_[at].each, times);
    } else if (const auto* sum = stmt.as<SumOverCluster>()) {
      const int64_t bytes = bytes_in(sum->sums.buffer) * (launch_.cluster_size - 1);
      fixed_.shared_bytes += bytes;
      loops_[at].each.gathered_bytes += static_cast<double>(bytes);
    } else if (const auto* loop = stmt.as<ParallelFor>()) {
      count_parallel(*loop, at, times, TileLoad::of(stmt));
    } else if (const auto* copy = stmt.as<Copy>(); copy != nullptr && TileLoad::of(stmt)) {
      count_parallel(*copy->meaning()[0].as<ParallelFor>(), at, times, TileLoad::of(stmt));
    } else if (const Region* folded = stmt.is<Reduce>() ? &stmt.as<Reduce>()->source
                                      : stmt.is<Scan>() ? &stmt.as<Scan>()->source
                                                        : nullptr) {
      loops_[at].each.exchanges += times;
      const auto term = [&](const Exprs& place) {
        return Block{Let{make_variable("term"), make_op(Op::Neg, index_type, {load(element_of(*folded, place))})}};
      };
      count_parallel(make_parallel(shape_of(*folded), term), at, times);
    } else if (!TileOperations::dispatch(stmt, [&](const auto& operation) { count(operation.meaning(), at, times); })) {
      count_elements({stmt}, {}, at, times);
    }
  }

  void count_gemm(const Gemm& gemm, WorkCounts& demand, double times) {
    const auto operand_bytes = static_cast<double>(bytes_of(gemm.a.buffer->type));
    const auto depth = static_cast<double>(gemm.depth());
    const bool a_is_shared = gemm.a.buffer->scope == Scope::Shared;
    const MatrixAtom* atom = nullptr;
    GemmPlan plan{};
    for (const MmaScope scope : {MmaScope::Warpgroup, MmaScope::Warp}) {
      if (gpu_ == nullptr || atom != nullptr) continue;
      const GemmPlanner planner(gemm, *gpu_, threads_, register_limit(), !a_is_shared);
      if (planner.can_use(scope)) plan = planner.best_plan(*(atom = gpu_->atom_for(gemm, scope))).value();
    }
    if (atom == nullptr) {
      const double products = static_cast<double>(gemm.rows() * gemm.columns()) * depth;
      demand.plain_products += times * products * std::max(1.0, operand_bytes / register_bytes);
      demand.shared_bytes += times * operand_bytes * depth * static_cast<double>(gemm.rows() + gemm.columns());
      return;
    }
    const int64_t rows = round_up(gemm.rows(), atom->piece->rows * plan.row_warps);
    const int64_t columns = round_up(gemm.columns(), atom->piece->columns * plan.column_warps);
    const int64_t row_pieces = rows / (atom->piece->rows * plan.row_warps);
    const int64_t column_pieces = ceil_div(columns / plan.column_warps, atom->most_columns);
    (atom->asynchronous ? demand.group_products : demand.warp_products) +=
        times * static_cast<double>(rows * columns) * depth * operand_bytes / 2;
    demand.mma_steps += times * static_cast<double>(row_pieces * column_pieces * ceil_div(gemm.depth(), atom->depth));
    // A warpgroup reads B once for each MMA, and a warp once for all its rows.
    const int64_t b_reads = atom->asynchronous ? rows / (atom->piece->rows * gpu_->warpgroup_warps) : plan.row_warps;
    demand.shared_bytes += times * operand_bytes * depth *
                           static_cast<double>((a_is_shared ? rows * plan.column_warps : 0) + columns * b_reads);
    if (atom->promotes(gemm)) {
      const double batches = times * std::ceil(depth / static_cast<double>(atom->exact_depth));
      const int64_t width = columns / plan.column_warps;
      const int64_t parts = atom->asynchronous ? width / promotion_columns(*atom, width) : 1;
      demand.instructions += batches * static_cast<double>(rows * columns);
      demand.mma_waits += batches * static_cast<double>(row_pieces * parts);
      demand.shared_bytes += times * operand_bytes * depth * static_cast<double>(a_is_shared ? rows * (parts - 1) : 0);
      constexpr int64_t registers_of_a_part = 4;  // for its descriptors, which ptxas computes early
      extra_registers_ = std::max(extra_registers_, width / parts / 2 + registers_of_a_part * row_pieces * parts);
    } else if (!is_only_gemms_ || !atom->asynchronous) {
      demand.mma_waits += times;
    }
    if (gemm.plan.swapped) transposed_.insert(gemm.accumulator.buffer);
  }

  void count_parallel(const ParallelFor& written, size_t at, double times, const Optional<TileLoad>& load = {}) {
    ParallelFor loop = written;
    for (size_t axis = 0; axis < loop.extents.size(); ++axis) {
      Expr& extent = loop.extents[axis] = iterations(loop.extents[axis]);
      named_[loop.variables[axis]] = floor_div(extent, 2);
      if (is_literal(extent)) continue;
      const int64_t chunk = threads_ * widest_access_bytes;
      at = add_loop(loops_[at].runs * ceil_div(extent, chunk));
      extent = chunk;
    }
    const bool runs_ahead = load && loops_[at].stages > 1;
    if (runs_ahead) loops_[at].stage_bytes += bytes_in(load->tile);
    const WorkCounts before = loops_[at].each;
    count_elements(loop.body, loop, at, times * share_, load && load->copy);
    WorkCounts& after = loops_[at].each;
    // TMA, and cp.async in vectors, move a tile without an instruction for each element.
    if (load && gpu_ != nullptr) after.instructions = before.instructions;
    if (runs_ahead || (load && has_producer_ && persistent_)) after.round_trips = before.round_trips;
  }

  /// The instructions for one element. Indices fold into immediates once loops are unrolled, and most casts into their
  /// neighbours.
  static void count_arithmetic(const Expr& value, WorkCounts& demand, double elements) {
    if (!value->reads_memory) return;
    if (value->op == Op::Load) return;
    if (value->op != Op::Cast && value->op != Op::BitCast) demand.instructions += elements;
    if (is_math_function(value->op) || (value->op == Op::Div && is_float(value->type))) demand.special += elements;
    for (const Expr& arg : value->args) count_arithmetic(arg, demand, elements);
  }

  /// `body` once for each point of `loop`.
  void count_elements(const Block& body, const ParallelFor& loop, size_t at, double times, bool by_box = false) {
    const double points = times * static_cast<double>(product(integers_of(loop.extents)));
    bool waits = false;
    for (const Stmt& stmt : body) {
      if (const auto* inner = stmt.as<For>()) {
        const Expr extent = iterations(inner->extent);
        named_[inner->variable] = 0;
        ParallelFor nest = loop;
        nest.variables.push_back(inner->variable);
        nest.extents.push_back(is_literal(extent) ? extent : 1);
        count_elements(inner->body, nest, is_literal(extent) ? at : add_loop(loops_[at].runs * extent), times);
        continue;
      }
      for (const Variable& variable : bound_by(stmt)) named_.insert(variable, {});
      if (const auto* let = stmt.as<Let>()) definitions_[let->variable] = let->value;
      for_blocks(stmt, [&](const Block& inner) { count_elements(inner, loop, at, times); });
      const auto* store = stmt.as<Store>();
      // Narrow results are made in pairs.
      const double elements = store != nullptr && bytes_of(store->value->type) < register_bytes ? points / 2 : points;
      if (store != nullptr) count_arithmetic(store->value, loops_[at].each, elements);
      if (store != nullptr) loops_[at].each.instructions += store->value->args.empty() ? 0 : elements / 2;
      if (stmt.is<Let>()) count_arithmetic(stmt.as<Let>()->value, loops_[at].each, elements);
      const bool scatters = gpu_ != nullptr && store != nullptr && is_across_rows(*store, loop);
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        waits = waits || (access.buffer->scope == Scope::Global && is_read(use));
        if (use != Use::Name) count_access(access, is_write(use), loop, at, times, by_box, scatters);
      });
    }
    if (waits) loops_[at].each.round_trips += times;
  }

  /// Whether a thread's neighbouring results go to different rows of a tensor.
  bool is_across_rows(const Store& store, const ParallelFor& loop) const {
    if (store.target.buffer->scope != Scope::Global || loop.variables.size() != 2 || store.target.indices.empty())
      return false;
    bool transposed = !depends(store.target.indices.back(), loop.variables[1]);
    walk(store.value, [&](const Expr& node) { transposed = transposed != transposed_.contains(node->buffer); });
    return transposed;
  }

  bool depends(const Expr& value, const Variable& variable) const {
    bool found = false;
    walk(value, [&](const Expr& node) {
      const Expr* named = node->variable && !found ? definitions_.find(node->variable) : nullptr;
      found = found || node->variable == variable || (named != nullptr && depends(*named, variable));
    });
    return found;
  }

  /// Whether the index stays at one place, inside the tensor.
  static bool is_inner_slice(const Expr& index, const Variable& variable, int64_t count, const Expr& extent) {
    const Expr end = Analyzer().simplify(index - variable + count);
    return is_literal(end) && is_literal(extent) && integer_of(end) <= integer_of(extent);
  }

  void count_access(const Access& access, bool stores, const ParallelFor& loop, size_t at, double times, bool by_box,
                    bool scatters) {
    const Buffer& buffer = access.buffer;
    if (buffer->scope != Scope::Global && buffer->scope != Scope::Shared) return;
    const auto moves_with = [&](const Variable& variable) {
      return any_of(access.indices, [&](const Expr& index) { return depends(index, variable); });
    };
    Transfer transfer{at, times * static_cast<double>(bits_of(declared_type(*buffer))) / 8,
                      List<int64_t>(buffer->shape.size(), 1), stores, 1};
    for (size_t axis = 0; axis < loop.variables.size(); ++axis) {
      if (!moves_with(loop.variables[axis])) continue;
      const int64_t extent = integer_of(loop.extents[axis]);
      transfer.bytes *= static_cast<double>(extent);
      for (size_t own = 0; own < access.indices.size(); ++own) {
        const Expr& index = access.indices[own];
        if (step_of(index, loop.variables[axis]) == 1 &&
            !is_inner_slice(index, loop.variables[axis], extent, buffer->shape[own]))
          transfer.box[own] *= extent;
      }
    }
    if (buffer->scope == Scope::Shared) {
      loops_[at].each.shared_bytes += std::min(transfer.bytes, times * static_cast<double>(bytes_in(buffer)));
      return;
    }
    for (const auto& [index, together] : clustered_) transfer.receivers *= by_box && !moves_with(index) ? together : 1;
    if (stores && scatters) loops_[at].each.scattered_bytes += transfer.bytes;
    transfers_[buffer].push_back(std::move(transfer));
  }

  int64_t wanted_blocks() const { return launch_.min_blocks.defined() ? integer_of(launch_.min_blocks) : 1; }

  /// A producer keeps the least that it can, and hands the rest to the other threads.
  int64_t register_limit() const {
    const int64_t all = integer_of(launch_.threads);
    if (!has_producer_) return gpu_->registers_at_launch(all, wanted_blocks());
    const int64_t group = gpu_->warpgroup_threads();
    const int64_t pool = gpu_->registers_at_launch(all + group, wanted_blocks()) * (all + group);
    return std::min(gpu_->registers.per_thread,
                    (pool - gpu_->registers.least * group) / all / gpu_->registers.step * gpu_->registers.step);
  }

  /// As in lowering, pipelines lose stages until the block fits.
  void find_occupancy() {
    constexpr int64_t kept_per_block = 1024;  // of shared memory, by the driver
    constexpr int64_t most_resident_blocks = 32;
    const int64_t limit = gpu_->memory.limit.value();
    for (Counted& loop : loops_) {
      if (loop.stage_bytes == 0) loop.stages = 0;
      if (loop.stages == 0) continue;
      loop.stages =
          std::clamp<int64_t>((limit - kept_per_block - fixed_.shared_bytes) / loop.stage_bytes + 1, 1, loop.stages);
      fixed_.shared_bytes += (loop.stages - 1) * loop.stage_bytes;
    }
    const int64_t all = integer_of(launch_.threads);
    const double held = share_ * static_cast<double>(FragmentLives(launch_).peak()) / static_cast<double>(threads_);
    const int64_t needed = static_cast<int64_t>(held) + extra_registers_ + registers_beside_mma;
    fixed_.spilled = static_cast<double>(std::max<int64_t>(needed - register_limit(), 0));
    const int64_t with_producer = round_up(all, gpu_->warp_width) + (has_producer_ ? gpu_->warp_width : 0);
    const int64_t registers = round_up(std::min(needed, register_limit()), gpu_->registers.step);
    const bool hands_over = has_producer_ && all % gpu_->warpgroup_threads() == 0 &&
                            (all > gpu_->warpgroup_threads() || wanted_blocks() > 1);
    const int64_t by_registers =
        hands_over ? wanted_blocks() : std::max<int64_t>(gpu_->registers.per_block / (registers * with_producer), 1);
    fixed_.resident = std::min({by_registers, (limit + kept_per_block) / (fixed_.shared_bytes + kept_per_block),
                                2 * gpu_->most_threads / with_producer, most_resident_blocks});
  }

  const GpuCapabilities* gpu_;  // only while counting, as is the next
  const Map<Buffer, Expr>& typical_;
  Launch launch_;
  Variable place_ = make_variable("place");  // 0 for the first tile, 1 for the middle one and 2 for the last
  Bindings named_;                           // each variable, as known() gives it
  Bindings definitions_;
  List<std::pair<Variable, int64_t>> clustered_;
  BufferSet transposed_;
  bool has_producer_ = false;
  bool multicasts_ = false;
  bool persistent_ = false;
  bool is_only_gemms_ = false;  // the loop in hand leaves its gemms in flight
  int64_t threads_ = 0;         // that work on one tile
  int64_t blocks_per_tile_ = 1;
  int64_t extra_registers_ = 0;
  double share_ = 1;  // of a spread block's work, that each multiprocessor has

  Workload fixed_;
  Exprs tile_axes_;
  List<Counted> loops_;  // the first is what stands outside all
  Map<Buffer, List<Transfer>> transfers_;
};

}  // namespace tile::detail
