#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "tile/backend/cuda/print.hpp"
#include "tile/backend/source_printer.hpp"
#include "tile/runtime/cuda_resources.hpp"
#include "tile/runtime/nvrtc.hpp"
#include "tile/runtime/nvtx.hpp"
#include "tile/runtime/program.hpp"
#include "tile/runtime/tensor_maps.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// Built by NVRTC, and loaded into each context that it runs in.
class CudaProgram final : public Program {
 public:
  explicit CudaProgram(Module lowered)
      : Program(std::move(lowered)), code_(Nvrtc::instance().compile_cached(source(), function().target.value())) {
    for (const Stmt& stmt : function().body) {
      Plan plan{stmt.as<Launch>(), entry_name(function(), plans_.size()), contains<GridBarrier>({stmt})};
      for (const TensorMap& map : tensor_maps(*plan.launch)) plan.maps.emplace_back(map, function());
      plans_.push_back(std::move(plan));
    }
  }
  ~CudaProgram() override {
    for (const Loaded& loaded : loaded_) {
      release_in(loaded.context, [&](const CudaDriver& driver) {
        if (driver.id_of(loaded.context) != loaded.context_id) return;
        driver.synchronize.raw();  // an earlier kernel's fault is no reason to keep the module
        driver.unload_module(loaded.module);
      });
    }
  }

  void load(Device device) override {
    void* context = CudaDriver::instance().primary_context(device.ordinal);
    const ContextGuard guard(context);
    loaded_in(context);
    NvtxRange::calls();
  }

  void run(Call& call, const Arguments& arguments) override {
    void* context = CudaDriver::instance().context_of(arguments.stream().handle);
    const ContextGuard guard(context);
    expect_device_memory(arguments);
    const Loaded& loaded = loaded_in(context);
    if (call.derived_for != &loaded) derive(loaded, call);
    const Bits* derived = call.derived.data();
    for (size_t i = 0; i < plans_.size(); ++i) launch(i, loaded, call, derived, arguments);
  }

  std::string ptx() const override { return code_.ptx; }
  std::string build_log() const override { return code_.log; }

 private:
  struct Plan {
    const Launch* launch;
    std::string symbol;
    bool cooperative;
    List<PreparedTensorMap> maps{};
  };

  struct Loaded {
    void* context;
    uint64_t context_id;  // unlike its address, never reused
    const Loaded* earlier;
    void* module = nullptr;
    List<void*> kernels{};
    int64_t multiprocessors = 0;
    int64_t window_limit = 0;
    std::shared_ptr<L2SetAside> set_aside{};
  };

  void expect_device_memory(const Arguments& arguments) const {
    for (size_t i = 0; i < function().parameters.size(); ++i) {
      const std::optional<View>& view = arguments.positional()[i].tensor;
      if (!view || view->size() == 0 || view->known_on_device() || arguments.positional()[i].provided ||
          is_known_to_cuda(view->data()))
        continue;
      fail({}, "kernel `{}`: argument `{}` points to host memory that the GPU cannot reach. Copy it to the device",
           function().name, function().parameters[i].name());
    }
  }

  /// Machine code where the device runs it, and otherwise PTX for the driver to compile.
  const std::string& image_for(int device) const {
    const CudaDriver& driver = CudaDriver::instance();
    const int version = driver.version_of(device);
    const int shared_bytes = driver.attribute(cu::max_shared_bytes, device);
    const GpuArchitecture& built = gpu_of(function().target.value());
    if (version < built.version || (built.hopper && version != built.version) ||
        any_of(plans_, [&](const Plan& p) { return p.launch->memory_bytes > shared_bytes; })) {
      fail({}, "kernel `{}` was compiled for {}, which this sm_{} GPU cannot run. Compile it for the target \"cuda\"",
           function().name, built.name, version);
    }
    return version == built.version ? code_.cubin : code_.ptx;
  }

  const Loaded* find_loaded(uint64_t context_id) const {
    const Loaded* loaded = latest_.load(std::memory_order_acquire);
    while (loaded != nullptr && loaded->context_id != context_id) loaded = loaded->earlier;
    return loaded;
  }

  const Loaded& loaded_in(void* context) {
    const CudaDriver& driver = CudaDriver::instance();
    const uint64_t id = driver.id_of(context);
    if (const Loaded* found = find_loaded(id)) return *found;
    const std::lock_guard lock(mutex_);
    if (const Loaded* found = find_loaded(id)) return *found;

    int device = 0;
    driver.context_device(&device);
    Loaded loaded{context, id, latest_};
    loaded.module = driver.load(image_for(device));
    std::unique_ptr<void, int (*)(void*)> unless_finished(loaded.module, driver.unload_module.raw);
    loaded.multiprocessors = driver.attribute(cu::multiprocessor_count, device);
    for (const Plan& plan : plans_) {
      void*& kernel = loaded.kernels.emplace_back();
      driver.module_function(&kernel, loaded.module, plan.symbol.c_str());
      driver.set_function_attribute(kernel, cu::function_max_dynamic_shared_bytes,
                                    static_cast<int>(plan.launch->memory_bytes));
      if (plan.launch->cluster_size > cu::portable_cluster_size)
        driver.set_function_attribute(kernel, cu::function_allow_large_clusters, 1);
      if (!plan.launch->l2_tensor.buffer) continue;
      loaded.window_limit = driver.attribute(cu::max_access_policy_window_bytes, device);
      if (loaded.window_limit > 0) loaded.set_aside = L2SetAside::acquire(context, device);
    }
    loaded_.push_back(std::move(loaded));
    loaded_.back().module = unless_finished.release();
    latest_.store(&loaded_.back(), std::memory_order_release);
    return loaded_.back();
  }

  /// For each launch its blocks, and unless there are none what its maps need. So a grid that is refused leaves no
  /// earlier launch done.
  void derive(const Loaded& loaded, Call& call) const {
    call.derived_for = nullptr;
    call.derived.clear();
    if (function().sm_count) call.values.back() = to_bits(loaded.multiprocessors);
    for (size_t i = 0; i < plans_.size(); ++i) {
      const int64_t blocks = block_count(function(), call, function().body[i]) * plans_[i].launch->cluster_size;
      call.derived.push_back(to_bits(blocks));
      if (blocks == 0) continue;
      for (const PreparedTensorMap& map : plans_[i].maps) map.derive(function(), call);
    }
    call.derived_for = &loaded;
  }

  void launch(size_t number, const Loaded& loaded, const Call& call, const Bits*& derived,
              const Arguments& arguments) const {
    const Plan& plan = plans_[number];
    const Launch& launch = *plan.launch;
    const Bits blocks = *derived++;
    if (blocks == 0) return;
    SmallVector<void*, 5 * usual_parameters> parameters;
    for (const Bits& value : call.values) parameters.push_back(const_cast<Bits*>(&value));
    for (const PreparedTensorMap& map : plan.maps) parameters.push_back(&map.encode(call, derived));

    SmallVector<cu::LaunchAttribute, 3> attributes;
    if (launch.l2_tensor.buffer && loaded.window_limit > 0) {
      const View& tensor = arguments.positional()[parameter_index(function(), launch.l2_tensor.buffer)].tensor.value();
      cu::LaunchAttribute window{cu::launch_access_policy_window, {}};
      window.window = {tensor.data(), static_cast<size_t>(std::min(tensor.span_bytes(), loaded.window_limit)),
                       as_float(launch.l2_hit_ratio->bits), cu::access_persisting, cu::access_streaming};
      if (tensor.size() > 0) attributes.push_back(window);
    }
    if (plan.cooperative) attributes.push_back({cu::launch_cooperative, {1}});
    if (launch.dependent) attributes.push_back({cu::launch_programmatic_serialization, {1}});
    const cu::LaunchConfig config{{static_cast<unsigned>(blocks), 1, 1},
                                  {static_cast<unsigned>(integer_of(launch.threads)), 1, 1},
                                  static_cast<unsigned>(launch.memory_bytes),
                                  arguments.stream().handle,
                                  attributes.data(),
                                  static_cast<unsigned>(attributes.size())};
    const CudaDriver& driver = CudaDriver::instance();
    const NvtxRange range(plan.symbol);
    const int status = driver.launch.raw(&config, loaded.kernels[number], parameters.data(), nullptr);
    if (status == cu::cooperative_launch_too_large) {
      fail(function().body[number].location(),
           "sync_grid() needs all {} blocks on the GPU at once, and they do not fit. Launch sm_count() of them",
           blocks);
    }
    if (status != 0) fail({}, "{} failed for {}: {}", driver.launch.name, plan.symbol, driver.describe(status));
  }

  DeviceCode code_;
  List<Plan> plans_;
  std::mutex mutex_;  // held to add to loaded_
  std::list<Loaded> loaded_;
  std::atomic<const Loaded*> latest_ = nullptr;
};

}  // namespace tile::detail
