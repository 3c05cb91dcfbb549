#pragma once

#include <thread>

#include "tile/engine/in_parallel.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/strides_first.hpp"
#include "tile/ops/plain_reductions.hpp"
#include "tile/runtime/autotune.hpp"
#include "tile/runtime/measured_winners.hpp"
#include "tile/runtime/scratch_call.hpp"
#include "tile/runtime/tuning_records.hpp"
#include "tile/support/sha256.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

/// One line that is rewritten in place, if a person is watching.
class Progress {
 public:
  explicit Progress(const std::string& kernel) : kernel_(printable(kernel)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }
  void show(const char* step, size_t done, size_t count) {
    shown_ = isatty(STDERR_FILENO) != 0;
    if (shown_) fmt::print(stderr, "\r\033[Ktuning {}: {} {} of {}", kernel_, step, done + 1, count);
  }

 private:
  std::string kernel_;
  bool shown_ = false;
};

class Tuner {
 public:
  Tuner(const PrimFunc& kernel, const TuningSpace& space, const Arguments& arguments)
      : kernel_(kernel), space_(space), arguments_(arguments), progress_(kernel.name()) {
    bool on_gpu = arguments.stream().handle != nullptr;
    for (const Argument& argument : arguments.positional())
      on_gpu = on_gpu || (argument.tensor && argument.tensor->known_on_device());
    target_ = space.target.value_or(on_gpu ? "cuda" : "c");
    if (target_.is_cuda()) {
      const ContextGuard guard(CudaDriver::instance().context_of(arguments.stream().handle));
      CudaDriver::instance().context_device(&device_.ordinal);
      machine_ = machine_for(target_);
      target_ = machine_.target;
    } else {
      machine_ = machine_for(target_);
    }
    if (space.choices.empty() && space.configurations.empty()) list_candidates();
    if (trials_.empty()) list_configurations();
  }

  Tuned run() {
    const std::optional<TuningRecords> records = open_records();
    const TuningKey key = key_of_candidates_ ? *key_of_candidates_ : make_key(function_of(kernel_));
    std::optional<std::string> recorded = records ? records->find(key) : std::nullopt;
    if (records && !recorded) recorded = records->find(make_key(with_strides_declared_first(function_of(kernel_))));
    for (const TuningTrial& trial : trials_) {
      if (describe(trial.constants) == recorded) return called({build(trial), trial.constants, {}, {}});
    }
    built_.resize(trials_.size());
    build_all();
    check_and_time();
    const size_t best = fastest();
    try {
      if (records) records->add(key, describe(trials_[best].constants), trials_[best].seconds);
    } catch (const Error&) {
      if (space_.records) throw;  // the cache may be read-only or full
    }
    return called({*built_[best], trials_[best].constants, trials_, {}});
  }

 private:
  void list_candidates() {
    constexpr size_t most = 8;
    const Function& traced = function_of(kernel_);
    const OpenConstants given = traced.choices.empty() ? OpenConstants() : open_constants(traced, arguments_);
    if (!given.any()) return;
    const CallValues call = values_of_call(traced, arguments_);
    for (const ConstantValues& constants : ranked_candidates(traced, given, machine_, {call.data(), call.size()})) {
      if (trials_.size() < most) trials_.push_back({open_keywords(traced, given, constants)});
    }
    key_of_candidates_ = {kernel_.name(), digest_of_candidates(traced, given, machine_.target),
                          spelled_call(traced, call), device_name(target_, arguments_.stream())};
  }

  void list_configurations() {
    constexpr size_t most = 10000;
    std::vector<Configuration> all =
        space_.configurations.empty() ? std::vector<Configuration>(1) : space_.configurations;
    for (const std::vector<Keyword>& values : space_.choices) {
      if (values.empty() || all.size() * values.size() > most)
        fail({}, "a TuningSpace needs 1 to {} configurations, but has {}", most,
             values.empty() ? "an empty list of choices" : "more");
      std::vector<Configuration> longer;
      for (const Configuration& start : all) {
        for (const Keyword& value : values) longer.emplace_back(start).push_back(value);
      }
      all = std::move(longer);
    }
    for (Configuration& constants : all) trials_.push_back({std::move(constants)});
  }

  std::optional<TuningRecords> open_records() const {
    if (space_.records) return space_.records->empty() ? std::nullopt : std::optional(TuningRecords(*space_.records));
    return default_records();
  }

  TuningKey make_key(Function kernel) const {
    const Configuration fixed(arguments_.keywords().begin(), arguments_.keywords().end());
    const std::string tried = join(trials_, "\n", [](const TuningTrial& trial) { return describe(trial.constants); });
    const std::string shapes = join(arguments_.positional(), " ", [](const Argument& argument) -> std::string {
      if (!argument.tensor)
        return is_float(argument.scalar_type) ? "float" : std::to_string(as_integer(argument.scalar));
      const View& view = *argument.tensor;
      return formatted("{}[{}]{}", name_of(view.dtype()), join(view.shape(), ","),
                       view.span() != view.size() ? "/" + join(view.strides(), ",") : "");
    });
    // The bounds of types change no code, and records that were made without them must still match.
    kernel.body = with_plain_reductions(kernel.body);
    kernel.requirements.erase_if([](const Requirement& one) { return one.bounds_type; });
    // Nor do this processor's features count, since `device` implies them.
    const bool is_native = !target_.is_cuda() && cpu_of(target_).full_name() == host_cpu().full_name() &&
                           target_.has_explicit_architecture();
    const Target target = is_native ? with_architecture(target_, target_.architecture()) : target_;
    const std::string text =
        formatted("{}\n{}\n{}\n{}\n{}", to_script(kernel), target.str(), describe(fixed), space_.cold_cache, tried);
    return {kernel_.name(), sha256(text).substr(0, 32), shapes, device_name(target_, arguments_.stream())};
  }

  Arguments arguments_for(const TuningTrial& trial) const {
    Arguments all = arguments_;
    for (const Keyword& keyword : trial.constants) all.add(keyword);
    return all;
  }
  Executable build(const TuningTrial& trial) const { return {Module(kernel_, arguments_for(trial)), target_}; }

  Tuned called(Tuned tuned) const {
    tuned.outputs = tuned(arguments_);
    return tuned;
  }

  void build_all() {
    const std::thread::id caller = std::this_thread::get_id();
    in_parallel(trials_.size(), [&](size_t i) {
      if (std::this_thread::get_id() == caller) progress_.show("building", i, trials_.size());
      try {
        built_[i] = build(trials_[i]);
      } catch (const Error& error) {
        trials_[i].dropped = error.what();
      }
    });
  }

  /// Gives the result of the first call, and times the later ones. Each starts from the caller's values.
  Snapshots try_one(size_t i, int samples) {
    const Module module(kernel_, arguments_for(trials_[i]));
    const ScratchCall scratch(ir_of(module), arguments_, device_);
    const auto call = [&] { (*built_[i])(scratch.arguments()); };
    call();
    Snapshots results = scratch.results();
    const TimingOptions options{.stream = arguments_.stream(), .samples = samples, .cold_cache = space_.cold_cache};
    trials_[i].seconds = (scratch.depends_on_earlier_calls() ? measure_afresh(
                                                                   device_, call, [&] { scratch.restore(); }, options)
                                                             : measure(device_, call, options))
                             .median;
    return results;
  }

  /// No configuration is known to be right, so the result that most give, or the earliest of those, is taken to be.
  void check_and_time() {
    struct Opinion {
      Snapshots results;
      List<size_t> trials;
    };
    List<Opinion> opinions;
    for (size_t i = 0; i < trials_.size(); ++i) {
      if (!built_[i]) continue;
      progress_.show("timing", i, trials_.size());
      try {
        Snapshots results = try_one(i, 5);
        Opinion* shared = find_if(
            opinions, [&](const Opinion& opinion) { return difference_between(opinion.results, results).empty(); });
        shared != opinions.end() ? shared->trials.push_back(i) : opinions.push_back({std::move(results), {i}});
      } catch (const Error& error) {
        trials_[i].dropped = error.what();
      }
    }
    sort_stably(opinions, [](const Opinion& a, const Opinion& b) { return a.trials.size() > b.trials.size(); });
    for (size_t other = 1; other < opinions.size(); ++other) {
      for (const size_t i : opinions[other].trials) {
        trials_[i].dropped =
            formatted("its result is not that of {}: {}", describe(trials_[opinions[0].trials[0]].constants),
                      difference_between(opinions[0].results, opinions[other].results));
      }
    }
  }

  /// Clocks drift as a chip warms, so the leaders are timed again, one straight after another.
  size_t fastest() {
    constexpr size_t finalists = 3;
    List<size_t> order;
    for (size_t i = 0; i < trials_.size(); ++i) {
      if (trials_[i].dropped.empty()) order.push_back(i);
    }
    if (order.empty()) {
      fail(kernel_.location(), "no configuration of `{}` works:\n{}", kernel_.name(),
           join(trials_, "\n",
                [](const TuningTrial& trial) { return describe(trial.constants) + ": " + trial.dropped; }));
    }
    const auto is_faster = [&](size_t a, size_t b) { return trials_[a].seconds < trials_[b].seconds; };
    sort_stably(order, is_faster);
    order.cut_to(finalists);
    for (const size_t i : order.size() > 1 ? order : List<size_t>()) try_one(i, 15);
    sort_stably(order, is_faster);
    return order.front();
  }

  const PrimFunc& kernel_;
  const TuningSpace& space_;
  const Arguments& arguments_;
  Target target_;
  TargetMachine machine_;
  std::optional<TuningKey> key_of_candidates_;  // if those are the space
  Device device_;
  Progress progress_;
  std::vector<TuningTrial> trials_;
  std::vector<std::optional<Executable>> built_;
};

TILE_API Tuned autotune_call(const PrimFunc& kernel, const TuningSpace& space, const Arguments& arguments) {
  if (stack_is_short()) return on_own_stack([&] { return autotune_call(kernel, space, arguments); });
  return Tuner(kernel, space, arguments).run();
}

}  // namespace tile::detail
