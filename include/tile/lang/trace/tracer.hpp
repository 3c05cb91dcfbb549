// The Recorder that builds IR: what launches, loops, annotations and thread-level operations become.
#pragma once

#include <vector>

#include "tile/ir/host_functions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/lang/schedule.hpp"
#include "tile/lang/trace/declared_choices.hpp"
#include "tile/lang/trace/operation_tracer.hpp"
#include "tile/lang/trace/safe_values.hpp"

namespace tile::detail {

/// The active recorder of its thread while it lives.
class Tracer final : public OperationTracer {
 public:
  Tracer(const std::string& name, std::vector<std::string> parameter_names, SourceLocation where)
      : OperationTracer(name, std::move(parameter_names), where), outer_(std::exchange(active_recorder, this)) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { active_recorder = outer_; }

  Function finish() {
    Function function = trace().finish();
    function.body = safe_values_.applied_to(function.body);
    choices_.add_to(function);
    return function;
  }

  void require(ExprRef condition, const char* reason, SourceLocation where) override {
    trace().require_of_user(get(condition, DType::Bool), where, reason);
  }
  bool uses_dynamic_extent(ExprRef value) override { return trace().uses_dynamic_extent(get(value)); }
  void allow_aliasing(RegionRef tensor) override { Trace::allow_aliasing(views().root_of(get(tensor).buffer)); }
  void persist_in_l2(RegionRef tensor, ExprRef hit_ratio, SourceLocation where) override {
    const Expr ratio = trace().host_value(get(hit_ratio, DType::Float), "a hit ratio", where);
    trace().emit({PersistInL2{origin(views().root_of(get(tensor).buffer)), ratio}, where});
  }
  void use_swizzle(ExprRef panel, bool columns, SourceLocation where) override {
    Launch& launch = trace().launch("use_swizzle", where);
    launch.panel = panel.trace != 0 ? trace().host_value(get(panel), "a panel size", where) : Expr();
    launch.column_panels = columns;
  }
  void set_safe_value(RegionRef tensor, ExprRef value, SourceLocation where) override {
    const Buffer& buffer = real_buffer(tensor, "annotate_safe_value", where);
    safe_values_.set(buffer, trace().host_value(get(value, declared_type(*buffer)), "a safe value", where), where);
  }
  void set_min_blocks(ExprRef blocks, SourceLocation where) override {
    trace().launch("annotate_min_blocks_per_sm", where).min_blocks =
        trace().host_value(get(blocks), "a number of blocks", where);
  }
  void set_layout(RegionRef element, LayoutKind kind, ExprRefs values, SourceLocation where) override {
    trace().emit(
        {LayoutOf{{real_buffer(element, "annotate_layout", where), get(element).indices}, kind, indices(values)},
         where});
  }
  void set_typical_value(RegionRef tensor, ExprRef value, SourceLocation where) override {
    choices_.set_typical_value(real_buffer(tensor, "annotate_typical_value", where),
                               trace().host_value(get(value), "a typical value", where));
  }
  void add_candidate(const Keyword* first, size_t count, bool starts_choice, SourceLocation where) override {
    choices_.add_candidate({first, count}, starts_choice, where);
  }
  void set_schedule(const WSSchedule& given, SourceLocation where) override {
    Schedule schedule{given.warps};
    for (const WSRole& role : given.roles)
      schedule.parts.emplace_back(ScheduleRole{role.name, role.first_warp, role.end_warp, role.registers}, where);
    for (const WSPipeline& pipeline : given.pipelines) {
      SchedulePipeline part{
          pipeline.name, trace().host_value(get(pipeline.depth.value), "a pipeline's depth", where), {}};
      for (const WSTile& tile : pipeline.tiles)
        part.tiles.push_back(origin(real_buffer(tile.region, "a pipeline", where)));
      schedule.parts.push_back(trace().resolve({part, where}));
    }
    for (const WSScope& scope : given.scopes) {
      for (const WSSequence& sequence : scope.sequences) {
        ScheduleScope part{scope.id, sequence.role};
        for (const WSStep& step : sequence.steps)
          part.steps.emplace_back(ScheduleStep{step.kind, step.name, step.stage}, where);
        schedule.parts.emplace_back(part, where);
      }
    }
    trace().emit({schedule, where});
  }

  Extents open_loop(Construct construct, const Extents& extents, const LoopOptions& options,
                    SourceLocation where) override {
    Exprs bounds;
    for (size_t i = 0; i < extents.count; ++i) {
      bounds.push_back(construct == Construct::Kernel ? get(extents.items[i])
                                                      : trace().evaluate_once(get(extents.items[i]), where));
    }
    return keep_all(open_construct(construct, bounds, options, where));
  }
  void open_named(const char* id, SourceLocation where) override {
    if (*id == '\0') fail(where, "an id is empty. Give it a name");
    trace().open(FrameKind::Named, {Named{id}, where});
  }
  void open_branch(ExprRef condition, SourceLocation where) override {
    trace().open(FrameKind::Branch, {Branch{get(condition, DType::Bool)}, where});
  }
  void open_otherwise() override { trace().open_otherwise(); }
  void close() override { trace().close(); }
  void abandon(SourceLocation where) noexcept override { trace().abandon(where); }
  void break_loop(SourceLocation where) override { trace().emit_jump({BreakLoop{}, where}); }
  void exit_block(SourceLocation where) override { trace().emit_jump({ExitBlock{}, where}); }

  void sync_threads(SourceLocation where) override {
    trace().expect_inside_threads("sync_threads()", where);
    trace().emit({Barrier{}, where});
  }
  void sync_grid(SourceLocation where) override {
    trace().expect_whole_block("sync_grid()", where);
    trace().emit({GridBarrier{}, where});
  }
  void fence(SourceLocation where) override { trace().emit({MemoryFence{}, where}); }
  ExprRef shuffle(ShuffleKind kind, ExprRef value, ExprRef lane, SourceLocation where) override {
    trace().expect_inside_threads("a shuffle", where);
    const Launch& launch = trace().launch("a shuffle", where);
    const Expr own = floor_mod(launch.thread, warp_lanes);
    const Expr given = trace().evaluate_once(get(lane), where);
    const Expr other = kind == ShuffleKind::Index ? given
                                                  : binary(kind == ShuffleKind::Xor  ? Op::BitXor
                                                           : kind == ShuffleKind::Up ? Op::Sub
                                                                                     : Op::Add,
                                                           own, given);
    const Expr exists = both(is_within({other}, {warp_lanes}), less(launch.thread - own + other, launch.threads));
    const DType type = get(value)->type;
    const Variable result = make_variable("other", promoted(type));
    trace().emit(
        {Shuffle{result, get(value, result->type), cast_to(DType::Int32, choose(exists, other, own)), 0, true}, where});
    return keep(cast_to(type, result));
  }
  ExprRef ballot(ExprRef condition, SourceLocation where) override {
    trace().expect_inside_threads("a vote", where);
    const Variable result = make_variable("votes", DType::UInt32);
    trace().emit({Ballot{result, get(condition, DType::Bool)}, where});
    return keep(result);
  }

  Extents place_in_warp(SourceLocation where) override {
    trace().expect_inside_threads("a warp reduction", where);
    const Launch& launch = trace().launch("a warp reduction", where);
    const Expr lane = floor_mod(launch.thread, warp_lanes);
    return keep_all({lane, minimum(launch.threads - floor_div(launch.thread, warp_lanes) * warp_lanes, warp_lanes)});
  }

  void assume(ExprRef condition, SourceLocation where) override {
    // After a statement, the values that were read before it get names, by which later statements know them too.
    trace().emit({Assume{truth(true)}, where});
    trace().emit({Assume{down_to_subjects(get(condition, DType::Bool))}, where});
  }
  void stop(const char* message, SourceLocation where) override { trace().emit({Fail{message}, where}); }
  ExprRef call(const ForeignFunction& function, DType result, ExprRefs arguments, SourceLocation where) override {
    if (where.file == nullptr) where = trace().last_location();
    const auto text = [](const char* given) { return std::string(given != nullptr ? given : ""); };
    if (to_identifier(text(function.name)) != text(function.name))
      fail(where, "`{}` cannot name a function. Use a plain C identifier", text(function.name));
    CallFunction call{{}, function.name, {}, text(function.cuda), text(function.c)};
    for (const ExprRef argument : arguments) call.arguments.push_back(trace().evaluate_once(get(argument), where));
    call.target = {trace().allocate({"result", result, Scope::Local, {}, {}, where})};
    const auto on_host = [host = function.host, run = function.call_host](const Bits* values) {
      return run(host, values);
    };
    if (function.host != nullptr && !HostFunctions::add(call, function.host, on_host))
      fail(where, "two different functions are named `{}`. Rename one", call.name);
    trace().emit({call, where});
    return keep(trace().evaluate_once(detail::load(call.target), where));
  }

 private:
  /// The condition without the stamps of its own operations, so that what gets a name is the values that it is about.
  static Expr down_to_subjects(const Expr& value) {
    const Expr& inner = value->op == Op::Stamp ? value->args[0] : value;
    const bool is_test =
        inner->op == Op::And || is_comparison(inner->op) || inner->op == Op::Mod || inner->op == Op::FloorMod;
    return is_test ? map_args(inner, down_to_subjects) : value;
  }

  const Buffer& real_buffer(RegionRef region, const char* what, SourceLocation where) const {
    const Buffer& buffer = get(region).buffer;
    if (views().is_view(buffer))
      fail(where, "{} cannot take a view or a PackedTensor. Give it the Tensor or tile `{}` itself", what,
           buffer->name);
    return buffer;
  }

  Exprs open_launch(const Exprs& grid, const LoopOptions& options, SourceLocation where) {
    Launch launch{{}, grid, make_variable("thread"), options.amount.trace != 0 ? get(options.amount) : 128};
    for (size_t axis = 0; axis < grid.size(); ++axis)
      launch.blocks.push_back(make_variable(std::string{'b', static_cast<char>('x' + axis)}));
    for (size_t axis = 0; axis < options.cluster.count; ++axis)
      launch.cluster.push_back(get(options.cluster.items[axis]));
    if (options.ping_pong.trace != 0) launch.ping_pong = get(options.ping_pong, DType::Bool);
    if (options.spread.trace != 0) launch.spread = get(options.spread);
    launch.backend_config = options.backend_config;
    launch.dependent = options.dependent;
    trace().open_launch(launch, where);
    return to_exprs(launch.blocks);
  }

  Exprs open_construct(Construct construct, const Exprs& bounds, const LoopOptions& options, SourceLocation where) {
    const Expr amount = get(options.amount);
    const Expr parts = get(options.parts);
    switch (construct) {
      case Construct::Kernel: return open_launch(bounds, options, where);
      case Construct::Parallel: {
        const ParallelFor loop = make_parallel(bounds, [](const Exprs&) { return Block(); });
        trace().open(FrameKind::Parallel, {loop, where});
        return to_exprs(loop.variables);
      }
      case Construct::Serial: return {open_counted(bounds, LoopKind::Serial, {}, parts, where)};
      case Construct::Unrolled: return {open_counted(bounds, LoopKind::Unrolled, {}, parts, where)};
      case Construct::Pipelined:
        return {open_counted(bounds, LoopKind::Pipelined, amount.defined() ? amount : 2, parts, where)};
      case Construct::Persistent: {
        const Expr group = amount.defined() ? maximum(trace().evaluate_once(amount, where), 1) : 8;
        const PersistentFor loop{
            make_variable("row"), make_variable("column"), maximum(bounds[0], 0), maximum(bounds[1], 0), group, {},
            options.uneven};
        trace().open(FrameKind::Loop, {loop, where});
        return {loop.row, loop.column};
      }
      case Construct::Threads:
        trace().open(FrameKind::Threads, {PerThread{}, where});
        return {trace().launch("Threads()", where).thread};
      case Construct::While: trace().open(FrameKind::Loop, {Loop{}, where}); break;
    }
    return {};
  }

  /// `bounds` is (count), (begin, end) or (begin, end, step).
  Expr open_counted(Exprs bounds, LoopKind kind, const Expr& stages, const Expr& parts, SourceLocation where) {
    if (bounds.size() == 1) bounds.insert(bounds.begin(), 0);
    if (bounds.size() == 2) bounds.emplace_back(1);
    if (is_literal(bounds[2], 0)) fail(where, "this loop's step is 0. Use While for a loop that need not end");
    const Variable iteration = make_variable("k");
    trace().open(FrameKind::Loop,
                 {For{iteration, ceil_div(bounds[1] - bounds[0], bounds[2]), {}, kind, stages, parts}, where});
    return bounds[0] + iteration * bounds[2];
  }

  SafeValues safe_values_;
  DeclaredChoices choices_;
  Recorder* outer_;
};

}  // namespace tile::detail
