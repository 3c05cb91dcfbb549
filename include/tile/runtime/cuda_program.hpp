#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "tile/backend/cuda/print/print.hpp"
#include "tile/backend/print/kernel_file.hpp"
#include "tile/ir/call_grid.hpp"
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
      Plan plan{
          stmt.as<Launch>(), entry_name(function(), plans_.size()), contains<GridBarrier>({stmt}), {function(), stmt}};
      for (const TensorMap& map : tensor_maps(*plan.launch)) plan.maps.emplace_back(map, function());
      plans_.push_back(std::move(plan));
    }
  }
  ~CudaProgram() override {
    for (const Loaded& loaded : loaded_) {
      release_in(loaded.context, [&](const CudaDriver& driver) {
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

  void check(Call& call, const Arguments& arguments) override {
    void* context = CudaDriver::instance().context_of(arguments.stream().handle);
    const ContextGuard guard(context);
    prepare(context, call, arguments);
  }

  void run(Call& call, const Arguments& arguments) override {
    void* context = CudaDriver::instance().context_of(arguments.stream().handle);
    const ContextGuard guard(context);
    const Loaded& loaded = prepare(context, call, arguments);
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
    CallGrid grid;
    List<PreparedTensorMap> maps{};
  };

  struct Loaded {
    KnownContext context;
    const Loaded* earlier;
    void* module = nullptr;
    List<void*> kernels{};
    List<int64_t> capacities{};  // per launch, the blocks that can run at once, where that matters
    int64_t multiprocessors = 0;
    int64_t window_limit = 0;
    std::shared_ptr<L2SetAside> set_aside{};
  };

  /// All that can refuse a call.
  const Loaded& prepare(void* context, Call& call, const Arguments& arguments) {
    const Loaded& loaded = loaded_in(context);
    expect_device_memory(loaded.context.device, arguments);
    if (call.derived_for != &loaded) derive(loaded, call);
    return loaded;
  }

  void expect_device_memory(int device, const Arguments& arguments) const {
    for (size_t i = 0; i < function().parameters.size(); ++i) {
      const std::optional<View>& view = arguments.positional()[i].tensor;
      if (!view || device_of(*view) == device || arguments.positional()[i].provided) continue;
      if (device_of(*view) != unknown_device) expect_memory_on(device, function(), arguments);
      if (view->size() == 0 || is_known_to_cuda(view->data()) || may_belong_to_graph(view->data(), arguments.stream()))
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
    if (version < built.version || (built.exclusive && version != built.version) ||
        any_of(plans_, [&](const Plan& p) { return p.launch->memory_bytes > shared_bytes; })) {
      fail({}, "kernel `{}` was compiled for {}, which this sm_{} GPU cannot run. Compile it for the target \"cuda\"",
           function().name, built.name, version);
    }
    return built.machine_code_runs_on(version) ? code_.cubin : code_.ptx;
  }

  /// A cluster's multiprocessors must be neighbours, so some may be left over.
  static int64_t capacity_of(const Plan& plan, void* kernel, int64_t multiprocessors) {
    const CudaDriver& driver = CudaDriver::instance();
    const auto size = static_cast<unsigned>(plan.launch->cluster_size);
    const auto threads = static_cast<unsigned>(integer_of(plan.launch->threads));
    const auto shared_bytes = static_cast<unsigned>(plan.launch->memory_bytes);
    int count = 0;
    if (size > 1) {
      cu::LaunchAttribute shape{cu::launch_cluster_dimension, {.cluster = {size, 1, 1}}};
      const cu::LaunchConfig config{{size, 1, 1}, {threads, 1, 1}, shared_bytes, nullptr, &shape, 1};
      driver.resident_clusters(&count, kernel, &config);
      return int64_t{count} * size;
    }
    if (!plan.cooperative && !plan.launch->clusters) return INT64_MAX;
    driver.resident_blocks(&count, kernel, static_cast<int>(threads), shared_bytes);
    return count * multiprocessors;
  }

  const Loaded* find_loaded(void* context, uint64_t id) const {
    const Loaded* loaded = latest_.load(std::memory_order_acquire);
    while (loaded != nullptr && (loaded->context.id != id || loaded->context.handle != context))
      loaded = loaded->earlier;
    return loaded;
  }

  const Loaded& loaded_in(void* context) {
    const CudaDriver& driver = CudaDriver::instance();
    const uint64_t id = driver.id_of(context);
    if (const Loaded* found = find_loaded(context, id)) return *found;
    const std::lock_guard lock(mutex_);
    if (const Loaded* found = find_loaded(context, id)) return *found;

    Loaded loaded{KnownContext::current(), latest_};
    const int device = loaded.context.device;
    loaded.module = driver.load(image_for(device));
    std::unique_ptr<void, int (*)(void*)> unless_finished(loaded.module, driver.unload_module.raw);
    loaded.multiprocessors = loaded.context.multiprocessors();
    for (const Plan& plan : plans_) {
      void*& kernel = loaded.kernels.emplace_back();
      driver.module_function(&kernel, loaded.module, plan.symbol.c_str());
      driver.set_function_attribute(kernel, cu::function_max_dynamic_shared_bytes,
                                    static_cast<int>(plan.launch->memory_bytes));
      if (plan.launch->cluster_size > cu::portable_cluster_size)
        driver.set_function_attribute(kernel, cu::function_allow_large_clusters, 1);
      loaded.capacities.push_back(capacity_of(plan, kernel, loaded.multiprocessors));
      if (!plan.launch->l2_tensor.buffer) continue;
      loaded.window_limit = driver.attribute(cu::max_access_policy_window_bytes, device);
      if (loaded.window_limit > 0) loaded.set_aside = L2SetAside::acquire(loaded.context);
    }
    loaded_.push_back(std::move(loaded));
    loaded_.back().module = unless_finished.release();
    latest_.store(&loaded_.back(), std::memory_order_release);
    return loaded_.back();
  }

  [[noreturn]] void refuse_grid_barrier(size_t number, int64_t blocks) const {
    fail(function().body[number].location(),
         "sync_grid() needs all {} blocks on the GPU at once, and they do not fit. Launch sm_count() of them", blocks);
  }

  /// For each launch its blocks, and unless there are none what its maps need. So a grid that is refused leaves no
  /// earlier launch done.
  void derive(const Loaded& loaded, Call& call) const {
    call.derived_for = nullptr;
    call.derived.clear();
    if (function().sm_count) call.values.back() = to_bits(loaded.multiprocessors);
    const auto grid = [&](size_t place) { return plans_[place].grid(call); };
    for (size_t i = 0; i < plans_.size(); ++i) {
      const Launch& launch = *plans_[i].launch;
      int64_t blocks = launch_runs(function(), i, loaded.multiprocessors, grid) ? grid(i) * launch.cluster_size : 0;
      const int64_t capacity = loaded.capacities[i];
      if (blocks > 0 && capacity == 0 && launch.cluster_size > 1) {
        fail(function().body[i].location(),
             "a cluster of {} of these blocks does not fit the {} multiprocessors that the call has. Make it smaller",
             launch.cluster_size, loaded.multiprocessors);
      }
      if (launch.clusters) blocks = std::min(blocks, capacity);
      if (plans_[i].cooperative && blocks > capacity) refuse_grid_barrier(i, blocks);
      call.derived.push_back(to_bits(blocks));
      if (blocks == 0) continue;
      for (const PreparedTensorMap& map : plans_[i].maps) map.derive(call);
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
    if (status == cu::cooperative_launch_too_large) refuse_grid_barrier(number, as_integer(blocks));
    if (status != 0) fail({}, "{} failed for {}: {}", driver.launch.name, plan.symbol, driver.describe(status));
  }

  DeviceCode code_;
  List<Plan> plans_;
  std::mutex mutex_;  // held to add to loaded_
  std::list<Loaded> loaded_;
  std::atomic<const Loaded*> latest_ = nullptr;
};

}  // namespace tile::detail
