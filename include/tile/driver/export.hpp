// The views that ship kernels: header, launcher, object and torch.
#pragma once

#include <vector>

#include "tile/analysis/row_alignment.hpp"
#include "tile/backend/export/export.hpp"
#include "tile/driver/export_choices.hpp"
#include "tile/engine/launch_parts.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/variant_plan.hpp"
#include "tile/runtime/c_compiler.hpp"
#ifndef TILE_NO_CUDA
#include "tile/backend/cuda/launcher/launcher.hpp"
#include "tile/runtime/nvrtc.hpp"
#endif

namespace tile::detail {

class Exporter {
 public:
  Exporter(const DriverRequest& request, const std::vector<PrimFunc>& kernels)
      : view_(request.view), subject_(request.subject) {
    const PassContext context = configured({}, request.options.pass_config);
    for (const std::string& text : request.options.targets) targets_.push_back(resolve_target(text).with(context));
    if (targets_.empty()) targets_.push_back(request.target.with(context));
    // Features only add speed, so a processor without them gets their base set.
    for (size_t i = 0; i < targets_.size(); ++i) {
      if (targets_[i].is_cuda()) continue;
      const Target base = with_architecture(targets_[i], targets_[i].architecture());
      const bool has_base =
          std::any_of(targets_.begin(), targets_.end(), [&](const Target& t) { return t.str() == base.str(); });
      if (cpu_of(targets_[i]).features != NoFeature && !has_base) targets_.push_back(base);
    }
    // A call takes the first that its machine can run.
    std::stable_sort(targets_.begin(), targets_.end(),
                     [](const Target& a, const Target& b) { return rank(a) > rank(b); });
    kernels_ = ExportChoices(request, kernels).kernels();
  }

  std::string result() const {
    if (view_ == "header") return print_export_header(kernels_, platforms());
    if (view_ == "torch") return print_torch_operators(kernels_, platforms(), subject_);
    if (view_ == "object") return object();
    if (platforms() != List{Platform::Cuda})
      fail({}, "--emit launcher is for CUDA. For the CPU use --emit object, or the source, which needs no launcher");
    return cuda_launcher();
  }

 private:
  static int64_t rank(const Target& target) {
    if (target.is_cuda()) return gpu_of(target).version;
    return cpu_of(target).vector_bytes << 32U | cpu_of(target).features;
  }
  static Platform platform_of(const Target& target) { return target.is_cuda() ? Platform::Cuda : Platform::Cpu; }

  List<Platform> platforms() const {
    List<Platform> present;
    for (const Platform platform : {Platform::Cpu, Platform::Cuda}) {
      if (std::any_of(targets_.begin(), targets_.end(), [&](const Target& t) { return platform_of(t) == platform; }))
        present.push_back(platform);
    }
    return present;
  }

  static ExportedPlan plan_for(const Function& declared, const ExportedSpecialization& one, const Target& target) {
    OpenConstants given;
    for (size_t i = 0; i < declared.constants.size(); ++i) {
      given.values.push_back(one.function.constants[i].value->bits);
      given.open.push_back(one.is_open(i) ? 1 : 0);
    }
    const VariantPlan plan = plan_lowerable_variants(declared, given, {target});
    ExportedPlan exported{plan.rule};
    for (const ConstantValues& constants : plan.variants) exported.chosen.push_back({specialized(declared, constants)});
    return exported;
  }

  /// The kernels with each variant for each of the platform's targets, after `finish` has seen each unit.
  List<ExportedKernel> lowered_for(Platform platform, FunctionRef<void(ExportedUnit&)> finish) const {
    const auto add_variant = [&](ExportedSpecialization& one, const Target& target, Variant variant) {
      ExportedVariant added{ir_of(lower_variant(one.function, target, variant)), {}};
      for (Function& unit : compilation_units(added.lowered)) {
        added.units.push_back({std::move(unit)});
        finish(added.units.back());
      }
      one.variants.push_back(std::move(added));
    };
    const auto add_code = [&](ExportedSpecialization& one, const Target& target) {
      for (const Variant variant : variants_to_try(one.function)) {
        add_variant(one, target, variant);
        if (!assumes_anything(one.variants.back().lowered)) break;
      }
    };
    List<ExportedKernel> kernels = kernels_;
    for (ExportedKernel& kernel : kernels) {
      for (ExportedSpecialization& one : kernel.specializations) {
        for (const Target& target : targets_) {
          if (platform_of(target) != platform) continue;
          if (one.open.empty()) {
            add_code(one, target);
            continue;
          }
          for (ExportedSpecialization& chosen : one.plans.emplace_back(plan_for(kernel.declared, one, target)).chosen)
            add_code(chosen, target);
        }
      }
    }
    return kernels;
  }

  std::string cuda_launcher() const {
#ifndef TILE_NO_CUDA
    return print_cuda_launcher(lowered_for(Platform::Cuda, [](ExportedUnit& unit) {
      const Target& target = unit.lowered.target.value();
      const DeviceCode code = Nvrtc::instance().compile_cached(print_source(module_of(unit.lowered)), target);
      unit.image = DeviceImage{code.cubin, gpu_of(target).exclusive ? "" : code.ptx};
    }));
#else
    internal_error("{} has a CUDA target without the back end", view_);
#endif
  }

  /// Each unit of C is a file of its own, with its own options, and the linker makes one object of them all.
  std::string object() const {
    const CCompiler compiler;
    const TemporaryFolder folder;
    CCompiler::Words link{"-r", "-nostdlib", "-o", folder.file("all.o")};
    const auto build = [&](const std::string& source, CCompiler::Words words) {
      link.push_back(folder.file(formatted("{}.o", link.size())));
      write_file(folder.file("unit.c"), source);
      words.insert(words.end(), {"-c", "-xc", folder.file("unit.c"), "-o", link.back()});
      compiler.run(words);
    };
    const auto cpu_launcher = [&, openmp = compiler.has_openmp()] {
      return print_cpu_launcher(lowered_for(Platform::Cpu, [&](ExportedUnit& unit) {
        unit.lowered.name = formatted("tile_{}_{}", unit.lowered.name, link.size());
        CCompiler::Words words = CCompiler::options_for(unit.lowered.target.value());
        words.insert(words.begin(), {"-fvisibility=hidden", openmp ? "-fopenmp" : "-fno-openmp"});
        build(print_source(module_of(unit.lowered)), words);
      }));
    };
    for (const Platform platform : platforms())
      build(platform == Platform::Cuda ? cuda_launcher() : cpu_launcher(), CCompiler::options_for(Target()));
    compiler.run(link);
    return read_file(folder.file("all.o"));
  }

  std::string view_;
  std::string subject_;
  List<Target> targets_;
  List<ExportedKernel> kernels_;
};

}  // namespace tile::detail
