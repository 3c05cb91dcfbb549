// What a tile operation asks of a multiprocessor's units. The figures only rank schedules, so they are rough.
#pragma once

#include <array>

#include "tile/analysis/dependence.hpp"
#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

enum class Unit : uint8_t { TensorCores, Alu, SpecialFunctions, SharedMemory };
inline constexpr std::array unit_names{"the tensor cores", "arithmetic", "special functions", "shared memory"};

/// In cycles, for all the threads that run an operation.
struct Cost {
  std::array<double, unit_names.size()> busy{};
  double latency = 0;  // for which its threads wait without keeping a unit busy

  double& operator[](Unit unit) { return busy.at(static_cast<size_t>(unit)); }
  double operator[](Unit unit) const { return busy.at(static_cast<size_t>(unit)); }
  Unit busiest() const { return static_cast<Unit>(std::max_element(busy.begin(), busy.end()) - busy.begin()); }
  double longest() const { return (*this)[busiest()]; }
  void add(const Cost& other, double times = 1) {
    for (size_t unit = 0; unit < busy.size(); ++unit) busy.at(unit) += other.busy.at(unit) * times;
    latency += other.latency * times;
  }
};

/// The threads that run a loop's operations.
struct Team {
  const GpuCapabilities& gpu;
  int64_t threads;
  int64_t registers;  // of each

  /// The instruction that choose_instructions is likely to pick.
  const MatrixAtom& atom_for(const Gemm& gemm) const {
    const GemmPlanner planner(gemm, gpu, threads, registers, false);
    const MmaScope scope = planner.can_use(MmaScope::Warpgroup) ? MmaScope::Warpgroup
                           : planner.can_use(MmaScope::Warp)    ? MmaScope::Warp
                                                                : MmaScope::Thread;
    return *gpu.atom_for(gemm, scope);
  }
  /// Whether the threads can go on while it runs.
  bool runs_beside(const Gemm& gemm) const {
    const MatrixAtom& atom = atom_for(gemm);
    return atom.asynchronous && !atom.promotes(gemm) && gemm.accumulator.buffer->type == gemm.sum_type();
  }
  int64_t warpgroups() const { return std::max<int64_t>(threads / gpu.warpgroup_threads(), 1); }
};

class CostCounter {
 public:
  explicit CostCounter(const Team& team) : team_(team), rates_(team.gpu.rates) {}

  /// A branch counts as its first side, and a loop of unknown length as a short one.
  Cost of(const Block& block) const {
    Cost cost;
    for (const Stmt& stmt : block) cost.add(of(stmt));
    return cost;
  }

 private:
  static double count(const Exprs& extents) {
    constexpr double unknown = 8;
    double elements = 1;
    for (const Expr& extent : extents) elements *= is_literal(extent) ? double(integer_of(extent)) : unknown;
    return elements;
  }

  Cost of(const Stmt& stmt) const {
    Cost cost;
    if (const auto* gemm = stmt.as<Gemm>()) return of(*gemm);
    if (const auto* reduce = stmt.as<Reduce>()) {
      constexpr double exchange = 60;  // two shuffles
      cost.add(access(reduce->source.buffer), count(shape_of(reduce->source)));
      cost[Unit::Alu] += count(shape_of(reduce->source)) / rates_.arithmetic;
      cost.latency += exchange;
    } else if (const auto* loop = stmt.as<ParallelFor>()) {
      cost.add(per_element(loop->body, loop->variables), count(loop->extents));
      for_accesses(loop->body, [&](const Access& read, Use use) {
        if (use == Use::Read && read.buffer->scope == Scope::Global) cost.latency = rates_.memory_latency;
      });
    } else if (const auto* serial = stmt.as<For>()) {
      cost.add(of(serial->body), count({serial->extent}));
    } else if (const auto* branch = stmt.as<Branch>()) {
      cost = of(branch->then);
    } else if (const auto* region = stmt.as<PerThread>()) {
      cost.add(per_element(region->body, {}), double(team_.threads));
    } else {
      TileOperations::dispatch(stmt, [&](const auto& operation) { cost = of(operation.meaning()); });
    }
    return cost;
  }

  Cost of(const Gemm& gemm) const {
    const MatrixAtom& atom = team_.atom_for(gemm);
    const auto bytes = double(bytes_of(gemm.a.buffer->type));
    const auto rows = double(gemm.rows());
    const auto columns = double(gemm.columns());
    const auto depth = double(gemm.depth());
    Cost cost;
    if (atom.scope == MmaScope::Thread) {
      cost[Unit::Alu] = rows * columns * depth / rates_.arithmetic;
      return cost;
    }
    cost[Unit::TensorCores] =
        rows * columns * depth * bytes / (atom.asynchronous ? rates_.warpgroup_mma_bytes : rates_.warp_mma_bytes);
    // Each set of warps that one instruction takes reads its own operands.
    const GemmPlan plan = GemmPlanner(gemm, team_.gpu, team_.threads, team_.registers, false).best_plan(atom).value();
    const double b_reads =
        atom.asynchronous ? rows / double(atom.piece->rows * team_.gpu.warpgroup_warps) : double(plan.row_warps);
    const double a_reads = gemm.a.buffer->scope == Scope::Shared ? double(plan.column_warps) : 0;
    cost[Unit::SharedMemory] = (rows * a_reads + columns * b_reads) * depth * bytes / rates_.shared_bytes;
    if (atom.promotes(gemm)) cost[Unit::Alu] = rows * columns * depth / double(atom.exact_depth) / rates_.arithmetic;
    return cost;
  }

  /// Of one element, which moves as part of a vector.
  Cost access(const Buffer& buffer) const {
    Cost cost;
    if (buffer->scope != Scope::Shared && buffer->scope != Scope::Global) return cost;
    cost[Unit::SharedMemory] = double(bytes_of(buffer->type)) / rates_.shared_bytes;
    cost[Unit::Alu] = double(bytes_of(buffer->type)) / widest_access_bytes / rates_.arithmetic;
    return cost;
  }

  Cost per_element(const Block& body, const List<Variable>& axes) const {
    const Set<Variable> named = variables_bound_in(body);
    // What depends on a row or a column alone is computed once for many elements.
    const auto varies = [&](const Expr& value) {
      return uses_any(value, named) || all_of(axes, [&](const Variable& axis) { return uses(value, axis); });
    };
    Cost cost;
    walk(body, [&](const Stmt& stmt) {
      if (const auto* store = stmt.as<Store>()) cost.add(access(store->target.buffer));
      if (const auto* atomic = stmt.as<Atomic>()) cost.add(access(atomic->target.buffer));
      for_own_exprs(stmt, [&](const Expr& value) {
        walk(value, [&](const Expr& node) {
          if (!node->args.empty() && varies(node)) cost.add(node->buffer ? access(node->buffer) : arithmetic(node));
        });
      });
    });
    return cost;
  }

  /// Indices fold into constants, and skip_masks takes most masks away.
  Cost arithmetic(const Expr& value) const {
    const bool is_mask = value->op == Op::Select && !value->args[0]->reads_memory;
    if (value->args[0]->type == index_type || value->type == DType::Bool || is_mask) return {};
    constexpr double with_range_reduction = 8;
    constexpr double with_polynomial = 20;
    double instructions = 1;
    bool special = is_math_function(value->op);
    switch (value->op) {
      case Op::Neg:
      case Op::Abs:
      case Op::BitCast: instructions = 0; break;
      case Op::Cast: instructions = 0.5; break;
      case Op::Add:
      case Op::Sub:
        instructions = any_of(value->args, [](const Expr& term) { return term->op == Op::Mul; }) ? 0 : 1;
        break;
      case Op::FastExp2:
      case Op::FastLog2:
      case Op::FastTanh:
      case Op::FastReciprocal: break;
      case Op::Div: special = true; [[fallthrough]];
      case Op::Exp:
      case Op::Exp2:
      case Op::Sqrt:
      case Op::Rsqrt: instructions = with_range_reduction; break;
      default: instructions = special ? with_polynomial : 1;
    }
    Cost cost;
    cost[Unit::Alu] = instructions / rates_.arithmetic;
    cost[Unit::SpecialFunctions] = special ? 1 / rates_.special_functions : 0;
    return cost;
  }

  const Team& team_;
  const UnitRates& rates_;
};

}  // namespace tile::detail
