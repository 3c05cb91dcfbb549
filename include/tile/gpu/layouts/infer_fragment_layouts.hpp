// Layout inference: which thread and register hold each element of each fragment.
#pragma once

#include "tile/analysis/computed_indices.hpp"
#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/layouts/tensor_runs.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/layout/standard.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

class LayoutInference {
 public:
  LayoutInference(const Launch& launch, const GpuCapabilities& gpu, const Map<Variable, int64_t>& tensor_runs)
      : gpu_(gpu), tensor_runs_(tensor_runs), threads_(integer_of(launch.threads)) {}

  Block run(const Block& original) {
    layouts_ = fragment_layouts(original);
    const Block body = rewrite(
        original, [&](const Stmt& stmt) { return stmt.is<Gemm>() ? meet_demands(*stmt.as<Gemm>()) : Block{stmt}; });
    unrolled_ = short_loops(body);
    collect(body);
    for (const Buffer& fragment : fragments_) {
      if (layouts_.contains(fragment)) settled_.push_back(fragment);
    }
    propagate();
    follow_results_of_reductions();
    choose_defaults();
    return rewrite(body, [&](const Stmt& stmt) { return Block{annotated(stmt)}; });
  }

 private:
  struct LoopInfo {
    const ParallelFor* loop;
    List<FragmentUse> uses;
    Optional<FragmentLayout> layout{};
  };

  /// A use with computed indices, through which the loop and the fragment may yet give each other a layout.
  struct LinkedUse {
    LoopInfo* info;
    FragmentUse use;
    Links links;
  };

  bool demand(const Buffer& fragment, const FragmentLayout& layout) {
    return layouts_.insert(fragment, layout) || layouts_.at(fragment) == layout;
  }

  /// A fragment that an earlier gemm has laid out otherwise is copied, and the copy becomes a conversion.
  Block meet_demands(Gemm gemm) {
    const MatrixAtom& atom = gpu_.atom_of(gemm);
    Block block;
    const FragmentLayout left = atom.a_layout(gemm);
    if (gemm.a.buffer->scope == Scope::Fragment && !demand(gemm.a.buffer, left)) {
      const Buffer operand = temporary_for(gemm.a, "operand", gemm.a.buffer->type);
      demand(operand, left);
      block = {Allocate{operand}, Copy{gemm.a, whole(operand)}};
      gemm.a = whole(operand);
    }
    const FragmentLayout sums = atom.accumulator_layout(gemm);
    const Block laid_out = demand(gemm.accumulator.buffer, sums) ? Block{gemm} : gemm.through_whole_accumulator();
    if (const auto* sum = laid_out[0].as<Allocate>()) {
      gemm.accumulator = whole(sum->buffer);
      demand(sum->buffer, atom.accumulator_layout(gemm));
    }
    append(block, laid_out);
    return expand_operations(block, [](const Stmt& stmt) { return stmt.is<Copy>(); });
  }

  void collect(const Block& body) {
    walk(body, [&](const Stmt& stmt) {
      if (const auto* allocate = stmt.as<Allocate>();
          allocate != nullptr && allocate->buffer->scope == Scope::Fragment) {
        fragments_.push_back(allocate->buffer);
      } else if (const auto* reduce = stmt.as<Reduce>()) {
        reductions_[reduce->source.buffer].push_back(reduce);
        reduced_.insert(reduce->target.buffer);
        traffic_[integers_of(reduce->source.buffer->shape)].reduced_axis = static_cast<int>(reduce->axis);
      } else if (const auto* scan = stmt.as<Scan>()) {
        traffic_[integers_of(scan->source.buffer->shape)].reduced_axis = static_cast<int>(scan->axis);
      } else if (const auto* loop = stmt.as<ParallelFor>()) {
        collect(*loop);
      }
    });
  }

  void collect(const ParallelFor& loop) {
    List<FragmentUse> uses;
    List<LinkedUse> linked;
    const bool fixed = all_of(loop.extents, [](const Expr& extent) { return is_literal(extent); });
    for (const FragmentUse& use : fragment_uses(loop)) {
      if (use.axes) uses.push_back(use);
      if (use.axes || !fixed || IndexEvaluator(use.access, loop, unrolled_).cases() == 0) continue;
      if (Links links = links_of(use.access, loop); !links.empty()) linked.push_back({nullptr, use, std::move(links)});
    }
    if (uses.empty() && linked.empty()) return;
    // A loop follows what it writes, if it has the choice.
    sort_stably(uses, [](const FragmentUse& a, const FragmentUse& b) { return a.writes && !b.writes; });
    const size_t number = loops_.size();
    LoopInfo& info = loops_[number] = {&loop, std::move(uses)};
    by_variable_[loop.variables[0]] = &info;
    for (const FragmentUse& use : info.uses) users_[use.fragment].push_back(&info);
    for (const LinkedUse& one : linked) linked_.push_back({&info, one.use, one.links});

    Traffic& traffic = traffic_[integers_of(loop.extents)];
    if (const int64_t* run = tensor_runs_.find(loop.variables[0]))
      traffic.tensor_run = std::max(traffic.tensor_run, *run);
    for_accesses(loop.body, [&](const Access& access, Use) {
      const int64_t bytes = bytes_of(access.buffer->type);
      if (is_in_memory(access.buffer) && (traffic.narrowest == 0 || bytes < traffic.narrowest))
        traffic.narrowest = bytes;
    });
  }

  void settle(const Buffer& fragment, const FragmentLayout& layout) {
    if (layouts_.insert(fragment, layout)) settled_.push_back(fragment);
  }

  void settle(LoopInfo& info, const FragmentLayout& layout) {
    info.layout = layout;
    for (const FragmentUse& use : info.uses) {
      if (!reduced_.contains(use.fragment)) settle(use.fragment, project(layout, *use.axes));
    }
  }

  /// A loop follows a fragment that has an element for each of its iterations.
  void follow(const LinkedUse& one, const FragmentLayout& held) {
    const ParallelFor& loop = *one.info->loop;
    int64_t reached = 1;
    for (const Link& link : one.links) reached *= link.extent;
    if (reached < product(integers_of(loop.extents))) return;
    const Optional<FragmentLayout> layout = compose(held, inverted(one.links), integers_of(loop.extents));
    if (layout && reaches_own_registers(one.use, loop, *layout, held, unrolled_)) settle(*one.info, *layout);
  }

  /// A fragment follows a loop, unless that would cost far more registers than its share.
  void lead(const LinkedUse& one, const FragmentLayout& iterations) {
    constexpr int64_t few_registers = 16;
    const List<int64_t> shape = integers_of(one.use.fragment->shape);
    const Optional<FragmentLayout> layout = compose(iterations, one.links, shape);
    if (layout && span(layout->registers) <= std::max(few_registers, 2 * product(shape) / threads_) &&
        reaches_own_registers(one.use, *one.info->loop, iterations, *layout, unrolled_))
      settle(one.use.fragment, *layout);
  }

  /// Plain uses go first, since they never fail.
  void propagate() {
    while (true) {
      propagate_through_plain_uses();
      auto* next = find_if(linked_, [&](const LinkedUse& one) {
        return layouts_.contains(one.use.fragment) ? !one.info->layout
                                                   : one.info->layout && !reduced_.contains(one.use.fragment);
      });
      if (next == linked_.end()) return;
      const LinkedUse one = *next;
      linked_.erase(next);
      one.info->layout ? lead(one, *one.info->layout) : follow(one, layouts_.at(one.use.fragment));
    }
  }

  void propagate_through_plain_uses() {
    while (propagated_ < settled_.size()) {
      const Buffer fragment = settled_[propagated_++];
      // A reducer's layout is its source's, with the reduced digits turned into replication.
      for (const Reduce* reduce : reductions_[fragment])
        settle(reduce->target.buffer, project(layouts_.at(fragment), reduce->kept_axes()));
      for (LoopInfo* info : users_[fragment]) {
        for (const FragmentUse& use : info->uses) {
          if (info->layout || !use.spans_loop || !layouts_.contains(use.fragment)) continue;
          settle(*info, loop_layout_from(layouts_.at(use.fragment), *use.axes, info->loop->extents.size()));
        }
      }
    }
  }

  /// A matrix that is only reduced to rows which meet an accumulator's lies so that those need no conversion: the
  /// threads that share a row share out its columns.
  void follow_results_of_reductions() {
    for (const auto& [source, reductions] : reductions_) {
      if (layouts_.contains(source) || source->shape.size() != 2 || reductions.empty() || reductions[0]->axis != 1)
        continue;
      const List<LoopInfo*>& users = users_[reductions[0]->target.buffer];
      if (users.empty() || !users[0]->layout || users[0]->layout->shape != List<int64_t>{integer_of(source->shape[0])})
        continue;
      FragmentLayout layout = *users[0]->layout;
      const int64_t columns = integer_of(source->shape[1]);
      const int64_t sharing = replicas(layout);
      if (is_padded(layout) || columns % sharing != 0) continue;
      // Two vectors at a time, so that the lanes of two rows meet in no bank.
      const int64_t run = power_of_two_factor(columns / sharing, 2 * widest_access_bytes / bytes_of(source->type));
      int64_t stride = run;
      for (Digit& digit : layout.threads) {
        if (digit.axis == no_axis) digit = {digit.extent, 1, std::exchange(stride, stride * digit.extent)};
      }
      layout.shape.push_back(columns);
      layout.registers.insert(layout.registers.begin(), {run, 1, 1});
      layout.registers.push_back({columns / stride, 1, stride});
      layout.registers = normalized(layout.registers);
      settle(source, layout);
      propagate();
    }
  }

  /// Runs of 16 bytes of the narrowest type that loops of this shape move, unless that would leave threads idle. Where
  /// rows are too poorly aligned for that, shorter runs keep a warp's accesses together.
  FragmentLayout default_layout(const List<int64_t>& shape, int fast_axis) const {
    const Traffic traffic = traffic_.contains(shape) ? traffic_.at(shape) : Traffic();
    int64_t run =
        power_of_two_factor(shape[fast_axis], traffic.narrowest > 0 ? widest_access_bytes / traffic.narrowest : 1);
    if (traffic.tensor_run > 0) run = std::min(run, traffic.tensor_run);
    const int64_t holders = fragment_threads(threads_, gpu_.warp_width);
    while (run > 1 && product(shape) / run < holders) run /= 2;

    // Short rows are reduced with fewer shuffles by fewer lanes, as long as those still move a whole line.
    constexpr int64_t enough_for_a_lane = 32;
    int64_t lanes = gpu_.warp_width;
    while (traffic.reduced_axis == fast_axis && lanes / 2 * run * traffic.narrowest >= bank_line_bytes &&
           shape[fast_axis] < enough_for_a_lane * lanes && holders >= gpu_.warp_width &&
           product(shape) / shape[fast_axis] % (2 * holders / lanes) == 0)
      lanes /= 2;
    return coalesced_layout(shape, threads_, gpu_.warp_width, fast_axis, run, lanes);
  }

  /// The largest first, since a smaller tile can follow a larger one but not the other way round.
  void choose_defaults() {
    struct Candidate {
      List<int64_t> shape;
      LoopInfo* loop;
      Buffer fragment;
    };
    List<Candidate> candidates;
    for (auto& [number, info] : loops_) {
      const auto follows_reduction = [&](const FragmentUse& use) {
        return use.spans_loop && reduced_.contains(use.fragment);
      };
      if (!any_of(info.uses, follows_reduction))
        candidates.push_back({integers_of(info.loop->extents), &info, nullptr});
    }
    for (const Buffer& fragment : fragments_) {
      if (!reduced_.contains(fragment)) candidates.push_back({integers_of(fragment->shape), nullptr, fragment});
    }
    sort_stably(candidates, [](const Candidate& a, const Candidate& b) { return product(a.shape) > product(b.shape); });
    for (const auto& [shape, info, fragment] : candidates) {
      if (info != nullptr && !info->layout) settle(*info, default_layout(shape, fast_axis_of(*info->loop)));
      if (fragment && !layouts_.contains(fragment))
        settle(fragment, default_layout(shape, static_cast<int>(shape.size()) - 1));
      propagate();
    }
  }

  Stmt annotated(const Stmt& stmt) const {
    if (const auto* allocate = stmt.as<Allocate>(); allocate != nullptr && allocate->buffer->scope == Scope::Fragment) {
      return Allocate{allocate->buffer, layouts_.at(allocate->buffer)};
    }
    const auto* found = stmt.as<ParallelFor>();
    if (found == nullptr || !by_variable_.contains(found->variables[0])) return stmt;
    ParallelFor loop = *found;
    loop.layout = by_variable_.at(loop.variables[0])->layout;
    return loop;
  }

  const GpuCapabilities& gpu_;
  const Map<Variable, int64_t>& tensor_runs_;
  int64_t threads_;
  FragmentLayouts layouts_;
  List<Buffer> settled_;
  size_t propagated_ = 0;
  List<Buffer> fragments_;
  Map<size_t, LoopInfo> loops_;  // by number, in a table so that they never move
  Map<Variable, LoopInfo*> by_variable_;
  Map<Buffer, List<LoopInfo*>> users_;
  Map<Buffer, List<const Reduce*>> reductions_;
  BufferSet reduced_;
  ShortLoops unrolled_;
  List<LinkedUse> linked_;

  /// What the loops and reductions of one shape do.
  struct Traffic {
    int64_t narrowest = 0;   // element that they move, in bytes; 0 if they move none
    int64_t tensor_run = 0;  // 0 if they walk along no tensor
    int reduced_axis = no_axis;
  };
  Map<List<int64_t>, Traffic> traffic_;
};

/// Gives a layout to every fragment, and to every Parallel loop that indexes one by its counters: first what
/// annotations and gemms demand, then what follows from that through loops and reductions, then coalesced defaults. It
/// never fails; convert_layouts resolves what disagrees.
///
///   gemm(A, B, C)                        C gets the atom's accumulator layout,
///   parallel i, j: D[i, j] = C[i, j]     the loop follows C, and D the loop
template <GpuBackend Gpu>
struct InferFragmentLayouts {
  static constexpr Contract contract{
      .name = "infer_fragment_layouts", .needs = Form::PlannedGemms, .gives = Form::FragmentLayouts};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    const Map<Variable, int64_t> tensor_runs = TensorRuns::of(function);
    return map_roles(std::move(function), gpu, [&](const Launch& launch, List<Note>& /*report*/) {
      return LayoutInference(launch, gpu, tensor_runs).run(launch.body);
    });
  }
};

}  // namespace tile::detail
