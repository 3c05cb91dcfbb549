// From a kernel or a script to the text that the driver prints.
#pragma once

#include <vector>

#include "tile/check/verify.hpp"
#include "tile/driver/export.hpp"
#include "tile/driver/failure.hpp"
#include "tile/driver/request.hpp"
#include "tile/engine/parse.hpp"
#include "tile/runtime/device.hpp"

namespace tile::detail {

inline void dump_pass(const PassRecord& pass) {
  std::fflush(stdout);
  relay_to_stderr(formatted("// {}: {}, {:.3f} ms{}\n{}", name_of(pass.phase), pass.name, pass.seconds * 1e3,
                            pass.script.empty() ? ", no change" : "", pass.script));
}

/// The request's target and switches. Those that it leaves out are the ones that `start` was lowered with.
inline Target requested_target(const DriverRequest& request, const Function& start) {
  PassContext context = configured({start.switches}, request.options.pass_config);
  if (request.options.dump_passes) context.after_each_pass = dump_pass;
  const Target target = start.target && request.options.target.empty() ? *start.target : request.target;
  if (start.target && (start.target->str() != target.str() || start.switches != context)) {
    fail({},
         "the script is already lowered for `{}`. Leave out --target and --pass-config, or start from an earlier stage",
         start.target->str());
  }
  return target.with(context);
}

inline Stage requested_stage(const DriverRequest& request) {
  if (request.view != "script" || request.subject.empty()) return Stage::Optimized;
  return static_cast<Stage>(std::find(std::begin(stage_words), std::end(stage_words), request.subject) -
                            std::begin(stage_words));
}

inline std::string view_of_module(const DriverRequest& request, Module module) {
  const Target target = requested_target(request, ir_of(module));
  const Stage wanted = requested_stage(request);
  const Module start = module;
  if (ir_of(module).stage > wanted)
    fail({}, "the script is past the stage `{}`, and lowering has no way back", request.subject);
  if (ir_of(module).stage == Stage::Specialized && wanted > Stage::Specialized)
    module = LowerAndLegalize(module, target);
  if (ir_of(module).stage == Stage::Legalized && wanted > Stage::Legalized) module = OptimizeForTarget(module, target);

  if (request.view == "script") return module.script();
  if (request.view == "report") {
    const bool has_operations = ir_of(start).stage == Stage::Specialized && !is_mid_phase(start);
    return module.report() + (has_operations ? describe_estimates(ir_of(start), {target}) : "");
  }
  if (request.view == "layout") {
    const std::vector<std::string> tiles = module.tiles();
    return module.layout_svg(request.subject.empty() && !tiles.empty() ? tiles[0] : request.subject);
  }
  if (!request.subject.empty()) module = module.device_function(request.subject);
  if (request.view == "source") return print_source(module, {.line_directives = !request.options.no_line_directives});
  return request.view == "ptx" ? compile_to_ptx(module) : module.inspect_source(request.view);
}

/// Values for Dyns and Scalars concern only --verify and a timeline.
inline bool names_run_time_value(const Function& function, const std::string& name) {
  return std::any_of(function.dynamic.begin(), function.dynamic.end(),
                     [&](const Variable& variable) { return variable->name == name; }) ||
         std::any_of(function.parameters.begin(), function.parameters.end(),
                     [&](const Parameter& p) { return p.scalar && p.name() == name; });
}

/// `settings` may give Dyns and Scalars too.
inline std::string view_of_timeline(const DriverRequest& request, const PrimFunc& kernel, const Arguments& settings) {
  // Unlike the request's own target, this leaves a bare `cuda` to be the GPU's architecture.
  const Target target(request.options.target.empty() ? "cuda" : request.options.target);
  PassContext context = configured({}, request.options.pass_config);
  if (request.options.dump_passes) context.after_each_pass = dump_pass;
  const Timeline timeline = record_timeline(kernel, target.with(context), request.timeline.options, settings);
  if (request.subject == "svg") return timeline.svg(request.timeline.from, request.timeline.to);
  return request.subject == "summary" ? timeline.summary() : timeline.json();
}

inline std::string view_of_kernel(const DriverRequest& request, const PrimFunc& kernel) {
  const Function& traced = function_of(kernel);
  if (std::all_of(traced.body.begin(), traced.body.end(), [](const Stmt& s) { return s.as<Launch>()->body.empty(); }))
    fail(kernel.location(), "kernel `{}` is empty. Put its statements in a Kernel loop", kernel.name());

  Arguments all;
  Arguments constants;
  for (const ConstantSetting& setting : request.constants) {
    all.add(setting.keyword());
    if (!request.options.verify || !names_run_time_value(traced, setting.name)) constants.add(setting.keyword());
  }
  if (request.options.verify) {
    if (!request.target.is_cuda()) fail({}, "--verify checks a GPU program. Add --target cuda");
    verify(kernel, request.target.with(configured({}, request.options.pass_config)), all);
  }
  if (request.view == "timeline") return view_of_timeline(request, kernel, all);
  if (requested_stage(request) == Stage::Traced) return kernel.script();
  std::string view = view_of_module(request, {kernel, constants});
  const OpenConstants given = open_constants(traced, constants);
  if (request.view != "report" || !given.any()) return view;
  const TargetMachine machine{request.target.with(configured({}, request.options.pass_config))};
  return view + describe_plan(traced, plan_lowerable_variants(traced, given, machine), machine);
}

inline std::string view_of_registered_kernels(const DriverRequest& request) {
  const std::vector<PrimFunc>& kernels = registered_kernels();
  if (kernels.empty()) fail({}, "no kernel is registered. Define one with TILE_KERNEL or TILE_REGISTER");
  if (request.options.list)
    return join(kernels, "", [](const PrimFunc& kernel) { return printable(kernel.name()) + "\n"; });
  if (request.is_export()) {
    std::vector<PrimFunc> chosen;
    for (const std::string_view name : split_text(request.options.kernel, ","))
      chosen.push_back(find_kernel(std::string(name)));
    for (const auto& pair : chosen.empty() ? decltype(request.gradients)() : request.gradients) {
      if (!any_of(chosen, [&](const PrimFunc& kernel) { return kernel.name() == pair.second; }))
        chosen.push_back(find_kernel(pair.second));
    }
    return Exporter(request, chosen.empty() ? kernels : chosen).result();
  }
  return view_of_kernel(request,
                        request.options.kernel.empty() ? kernels.front() : find_kernel(request.options.kernel));
}

inline std::string view_of_script(const DriverRequest& request, const std::string& text) {
  const DriverOptions& options = request.options;
  const Module module = parse_script(text, options.inputs[0]);
  const Function& function = ir_of(module);
  if (options.list) return printable(function.name) + "\n";
  if (!options.kernel.empty() && options.kernel != function.name)
    fail({}, "no kernel is named `{}`. The script holds `{}`", options.kernel, function.name);
  if (request.is_export()) {
    if (function.stage != Stage::Traced)
      fail({}, "an export needs a script from before specialisation. Print one with --emit script:traced");
    return Exporter(request, {parse_kernel(text, options.inputs[0])}).result();
  }
  if (function.stage == Stage::Traced) return view_of_kernel(request, parse_kernel(text, options.inputs[0]));

  if (request.view == "timeline")
    fail({}, "a timeline needs a script from before specialisation. Print one with --emit script:traced");
  if (!request.constants.empty() || options.verify)
    fail({}, "--const and --verify need a script from before specialisation. Print one with --emit script:traced");
  if (function.stage > Stage::Specialized || is_mid_phase(module)) return view_of_module(request, module);
  // Specialising again checks the extents of a script that was edited.
  List<Bits> values;
  values.reserve(function.constants.size());
  for (const Constant& constant : function.constants) values.push_back(constant.value->bits);
  return view_of_module(request, module_of(specialized(function, values)));
}

}  // namespace tile::detail
