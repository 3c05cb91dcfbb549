// The code for one set of constants, and the few such sets between which a rule picks at each call.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tile/analysis/row_alignment.hpp"
#include "tile/engine/in_parallel.hpp"
#include "tile/ir/shape_sources.hpp"
#include "tile/runtime/build_program.hpp"
#include "tile/runtime/built_once.hpp"
#include "tile/runtime/lowering_cache.hpp"
#include "tile/runtime/measured_winners.hpp"
#include "tile/runtime/remembered_call.hpp"
#include "tile/support/try_lock.hpp"

namespace tile::detail {

inline std::shared_ptr<Program> build_program(const LoweredCode& code) {
  if (code.c_source.empty()) return build_program(code.module);
  return build_unit(module_of(compilation_units(ir_of(code.module))[0], layout_sources(code.module)), code.c_source);
}

/// The fast code for one set of constants, and the code that assumes less once a call needs it.
class BuiltVariant {
 public:
  BuiltVariant(Module specialized, Target target, const LoweredCode& fast)
      : module_(std::move(specialized)),
        target_(std::move(target)),
        written_(written_parameters(ir_of(module_))),
        is_restored_(fast.is_restored),
        fast_(build_program(fast)),
        aligned_(aligned_parameters(fast_->function())),
        remembered_(ir_of(module_), fast_->function()) {
    if (!assumes_anything(fast_->function())) return;
    for (const Variant variant : variants_to_try(function()))
      if (variant != Variant::Fast) fallbacks_.emplace_back().variant = variant;
  }

  const Function& function() const { return ir_of(module_); }
  Program& fast() { return *fast_; }
  size_t fallback_count() const { return fallbacks_.size(); }
  Program& fallback(size_t number) {
    return *fallbacks_[number].program.get([&] { return build_program(lowered_fallback(number).code); });
  }
  /// The fast code with its report and layouts.
  const Module& shown() {
    return shown_.get(
        [&] { return is_restored_ ? lower_variant(function(), target_, Variant::Fast) : fast_->module(); });
  }

  Outputs run(const Arguments& given) {
    if (given.positional().size() == function().parameters.size()) return run_complete(given), Outputs();
    const CompletedCall completed = complete_call(function(), given, [&](Provision provision, size_t bytes) {
      return provide_for(target_, given.stream(), provision, bytes);
    });
    run_complete(completed.arguments);
    return completed.outputs;
  }

  /// False, having done nothing, unless the call is like the remembered one. No thread waits for that.
  bool run_again(const Arguments& arguments) {
    const TryLock lock(remembering_);
    Call* call = lock ? remembered_.updated(arguments) : nullptr;
    if (call != nullptr) remembered_program_->run(*call, arguments);
    return call != nullptr;
  }

 private:
  /// It is lowered to learn what it assumes, and built only for a call that keeps that.
  struct Fallback {
    struct Lowered {
      LoweredCode code;
      List<size_t> aligned;
    };
    Variant variant = Variant::General;
    BuiltOnce<Lowered> lowered;
    BuiltOnce<std::shared_ptr<Program>> program;
  };

  const Fallback::Lowered& lowered_fallback(size_t number) {
    return fallbacks_[number].lowered.get([&] {
      const LoweredCode code = lower_cached(function(), target_, fallbacks_[number].variant);
      return Fallback::Lowered{code, aligned_parameters(ir_of(code.module))};
    });
  }

  Program& program_for(const Call& call) {
    if (can_run(fast_->function(), aligned_, call)) return fast();
    for (size_t number = 0;; ++number) {
      const auto& [code, aligned] = lowered_fallback(number);
      if (can_run(ir_of(code.module), aligned, call)) return fallback(number);
    }
  }

  void run_complete(const Arguments& arguments) {
    if (run_again(arguments)) return;
    Call call = bind_call(function(), written_, arguments);
    Program& program = program_for(call);
    program.run(call, arguments);
    if (const TryLock lock(remembering_); lock) {
      remembered_.remember(arguments, call, &program == &fast());
      remembered_program_ = &program;
    }
  }

  Module module_;
  Target target_;
  List<bool> written_;
  bool is_restored_;
  std::shared_ptr<Program> fast_;
  List<size_t> aligned_;
  std::deque<Fallback> fallbacks_;  // the last assumes nothing
  BuiltOnce<Module> shown_;
  std::atomic_flag remembering_;
  RememberedCall remembered_;
  Program* remembered_program_ = nullptr;
};

/// One specialisation. It has one variant, unless the compiler chooses some of its constants.
class Variants {
 public:
  Variants(const Module& specialized, const Target& target) : machine_{with_detected_architecture(target)} {
    slots_.emplace_back().module = specialized;
  }

  Variants(const PrimFunc& kernel, const OpenConstants& given, const Target& target)
      : kernel_(kernel), traced_(&function_of(kernel)), given_(given) {
    if (!given.any()) {
      slots_.emplace_back().module = module_of(specialized(*traced_, given.defaults()));
      machine_.target = with_detected_architecture(target);
      return;
    }
    machine_ = machine_for(target);
    if (!target.has_explicit_architecture()) winners_ = measured_winners(*traced_, given, machine_);
    make_plan();
    for (const VariantRule::Axis& axis : plan_.rule.axes) sources_.push_back(source_of(axis.slot));
    for (size_t i = 0; i < traced_->parameters.size(); ++i) {
      const Buffer& tensor = traced_->parameters[i].tensor;
      const auto shapes_it = [&](const Variable& constant) {
        return any_of(tensor->shape, [&](const Expr& extent) { return uses(extent, constant); });
      };
      for (size_t place = 0; tensor && place < given.open.size(); ++place) {
        if (given.open[place] != 0 && shapes_it(traced_->constants[place].variable))
          shaped_workspace_ = std::pair(i, place);
      }
    }
  }

  const Target& target() const { return machine_.target; }
  size_t size() const { return slots_.size(); }

  BuiltVariant& variant(size_t number) {
    Slot& slot = slots_[number];
    return *slot.built.get([&] {
      if (!slot.module) slot.module = module_of(specialized(*traced_, plan_.variants[number]));
      if (!slot.lowered) lower_or_replace(slot);
      return std::make_shared<BuiltVariant>(*slot.module, target(), *slot.lowered);
    });
  }

  void build_all() {
    in_parallel(size(), [&](size_t number) {
      BuiltVariant& built = variant(number);
      in_parallel(built.fallback_count(), [&](size_t fallback) { built.fallback(fallback); });
    });
  }

  Outputs run(const Arguments& arguments) {
    if (!given_.any()) return variant(0).run(arguments);
    const bool is_complete = arguments.positional().size() == traced_->parameters.size();
    const size_t number = is_complete ? checked_pick(arguments) : checked_pick(with_every_place(*traced_, arguments));
    return variant(number).run(arguments);
  }

  /// False, having done nothing, unless the call is like the last one that its variant ran.
  bool run_again(const Arguments& arguments) {
    if (shaped_workspace_) return false;  // its last call had one of the runtime's
    const auto* built = slots_[pick(arguments)].built.if_built();
    return built != nullptr && (*built)->run_again(arguments);
  }

  /// The report's last sections.
  std::string estimates() {
    return given_.any() ? describe_plan(*traced_, plan_, machine_)
                        : describe_estimates(variant(0).function(), machine_);
  }

 private:
  struct Slot {
    Optional<Module> module;  // specialised
    Optional<LoweredCode> lowered;
    BuiltOnce<std::shared_ptr<BuiltVariant>> built;
  };

  /// A plan for C has not been tried, so one that has gives the replacement for a variant that fails.
  void lower_or_replace(Slot& slot) const try {
    slot.lowered = lower_cached(ir_of(*slot.module), target(), Variant::Fast);
  } catch (const Error&) {
    if (!given_.any() || target().is_cuda()) throw;
    const VariantPlan tried = plan_lowerable_variants(*traced_, given_, machine_, winners_);
    slot.module = module_of(specialized(*traced_, tried.variants[0]));
    slot.lowered = lower_cached(ir_of(*slot.module), target(), Variant::Fast);
  }

  /// A GPU's variant is lowered to see that it can be, and that is kept for when it is built. A CPU has no limits that
  /// would often refuse one, so each waits for its first call.
  void make_plan() {
    std::map<ConstantValues, std::pair<Optional<Module>, Optional<LoweredCode>>> tried;
    const auto can_build = [&](const List<ConstantValues>& variants) {
      if (!target().is_cuda()) return List<bool>(variants.size(), true);
      for (const ConstantValues& constants : variants) tried[constants];
      return which_succeed(variants.size(), [&](size_t i) {
        auto& [module, lowered] = tried.at(variants[i]);
        if (!module) module = module_of(specialized(*traced_, variants[i]));
        if (!lowered) lowered = lower_cached(ir_of(*module), target(), Variant::Fast);
      });
    };
    const std::string request = formatted("plan {}; {}; {}; {}", join(given_.values, " "), join(given_.open, " "),
                                          machine_.processors, join(winners_, "; ", [](const MeasuredWinner& one) {
                                            return join(one.call, " ") + ": " + join(one.constants, " ");
                                          }));
    plan_ = plan_from(cached_for(*traced_, target(), request, [&] {
      return spelled(plan_variants(*traced_, given_, machine_, can_build, winners_));
    }));
    for (const ConstantValues& constants : plan_.variants) {
      Slot& slot = slots_.emplace_back();
      std::tie(slot.module, slot.lowered) = tried[constants];
    }
  }

  /// Where a call gives that value. An extent that callers must pass is best.
  ShapeSource source_of(size_t slot) const {
    ShapeSource best{slot, 0, false};
    int worst = -1;
    if (slot < traced_->parameters.size()) return best;
    for_shape_sources(*traced_, variable_in(*traced_, slot), [&](ShapeSource source) {
      const bool always_passed = traced_->parameters[source.parameter].provision == Provision::Caller;
      const int merit = (always_passed ? 2 : 0) + (source.is_stride ? 0 : 1);
      if (merit > worst) worst = merit, best = source;
    });
    return best;
  }

  /// Arguments that are wrong get any variant, which refuses them.
  size_t pick(const Arguments& placed) const {
    return plan_.rule.pick([&](size_t axis) -> int64_t {
      const ShapeSource& source = sources_[axis];
      if (source.parameter >= placed.positional().size()) return 0;
      const Argument& argument = placed.positional()[source.parameter];
      if (!argument.tensor) return as_integer(convert(argument.scalar_type, index_type, argument.scalar));
      return source.axis < argument.tensor->shape().size() ? source.value(placed) : 0;
    });
  }

  /// What would suit only some of the variants is refused for all.
  size_t checked_pick(const Arguments& placed) const {
    for (const Keyword& keyword : placed.keywords()) {
      for (size_t i = 0; i < given_.open.size(); ++i) {
        if (given_.open[i] == 0 || traced_->constants[i].variable->name != keyword.name) continue;
        fail({}, "kernel `{}` was compiled to choose `{}` itself. Give the keyword to compile(), or use jit()",
             traced_->name, keyword.name);
      }
    }
    if (shaped_workspace_ && shaped_workspace_->first < placed.positional().size() &&
        placed.positional()[shaped_workspace_->first].tensor) {
      fail({},
           "kernel `{0}` was compiled to choose `{1}`, which shapes `{2}`. Leave that out, or give `{1}` to compile()",
           traced_->name, traced_->constants[shaped_workspace_->second].variable->name,
           traced_->parameters[shaped_workspace_->first].name());
    }
    return pick(placed);
  }

  Optional<PrimFunc> kernel_;  // which keeps the next alive
  const Function* traced_ = nullptr;
  OpenConstants given_;
  TargetMachine machine_;
  List<MeasuredWinner> winners_;
  VariantPlan plan_;
  List<ShapeSource> sources_;                             // per axis of the rule
  Optional<std::pair<size_t, size_t>> shaped_workspace_;  // a parameter, and an open constant in its shape
  std::deque<Slot> slots_;
};

}  // namespace tile::detail
