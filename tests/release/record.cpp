// record FOLDER: writes the samples' scripts and tuning records there. Link it with the release that they stand for.
#include <fstream>

#include "samples.hpp"

namespace {

using namespace tile;

struct Recorder {
  std::string stem;

  void write(const std::string& name, const std::string& script) const {
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(fmt::format("{}.{}.tile", stem, name));
    file << script;
    file.close();
  }

  Module write_lowered(const Module& module, const Target& target, const std::string& suffix = "") const {
    const Module legalized = LowerAndLegalize(module, target);
    Module optimized = OptimizeForTarget(legalized, target);
    write(fmt::format("legalized.{}{}", target.architecture(), suffix), legalized.script());
    write(fmt::format("optimized.{}{}", target.architecture(), suffix), optimized.script());
    return optimized;
  }

  /// Some statements exist only between two passes.
  std::string write_after(const Module& module, const Target& target, const std::string& pass) const {
    std::string script;
    PassContext context;
    context.after_each_pass = [&](const PassRecord& record) {
      if (record.name == pass && !record.script.empty()) script = record.script;
    };
    lower(module, target.with(context));
    write("after_" + pass, script);
    return script;
  }
};

std::string with_field(std::string script, const std::string& keyword, const std::string& field) {
  return parse_script(script.insert(script.find(keyword + "(") + keyword.size() + 1, field + ", ")).script();
}

void record(const release::Sample& sample, const std::string& folder) {
  const std::string name = sample.kernel.name();
  const Recorder recorder{folder + "/" + name};
  const Module module(sample.kernel);
  const Target hopper = "cuda -arch=sm_90";
  recorder.write("traced", sample.kernel.script());
  recorder.write("specialized", module.script());
  recorder.write_lowered(module, "cuda -arch=sm_80");
  const Module lowered = recorder.write_lowered(module, hopper);
  if (sample.needs != release::Sample::Warps) {
    recorder.write_lowered(module, "c");
    sample.check([&](const Arguments& arguments) {
      autotune(sample.kernel, release::tuning_space(sample, folder + "/tuning.txt"), arguments);
    });
  }
  if (name == "grid_steps") recorder.write("one_launch", lowered.device_function("grid_steps_kernel_1").script());
  if (name == "axpy") {
    recorder.write_lowered(module, "c -march=x86-64-v3");
    std::string general = module.script();
    general.insert(general.find("const "), "general_variant\n");
    recorder.write_lowered(parse_script(general), hopper.with(PassContext().set("allow_vectorize", false)), ".general");
  }
  if (name == "narrow") recorder.write_after(module, hopper, "infer_fragment_layouts");
  if (name == "folds") recorder.write_after(module, hopper, "defer_reductions");
  if (name == "clustered") {
    recorder.write_after(module, hopper, "plan_schedules");
    recorder.write_after(module, "c", "lower_gemms");
  }
  // These fields are read and printed, but no pass leaves them set.
  if (name == "scheduled") {
    recorder.write_after(module, hopper, "infer_fragment_layouts");
    const std::string between = recorder.write_after(module, hopper, "delay_waits");
    recorder.write("unusual", with_field(with_field(between, "launch", "registers: 232"), " role", "sets: 2"));
    for (const std::string hint : {"first", "last"})
      recorder.write("optimized.sm_90.evict_" + hint, with_field(lowered.script(), "tensor_store", "evict: " + hint));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("Usage: record FOLDER");
  set_cpu_threads(2);
  for (const release::Sample& sample : release::samples()) record(sample, argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
