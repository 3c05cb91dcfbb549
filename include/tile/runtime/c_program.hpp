// A kernel for the CPU, built and loaded into this process.
#pragma once

#include "tile/backend/c/print/print.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/runtime/c_compiler.hpp"
#include "tile/runtime/cpu_threads.hpp"
#include "tile/runtime/program.hpp"
#include "tile/runtime/thread_scratch.hpp"
#include "tile/support/optional.hpp"
#include "tile/support/shared_library.hpp"

namespace tile::detail {

/// Built into a shared library by $CC, or else cc.
class CProgram final : public Program {
 public:
  explicit CProgram(Module lowered, const std::string& printed = "") : Program(std::move(lowered), printed) {
    const Target& target = function().target.value();
    if (!runs_on_host(cpu_of(target))) {
      fail({}, "this processor cannot run code for -march={}, since it has only {}. Leave the option out",
           cpu_of(target).full_name(), host_cpu().full_name());
    }
    const CCompiler::Built built = CCompiler().library(with_c_adapter(function(), source()), target);
    log_ = built.log;
    // A copy of its own, so that what is loaded is what the cache verified.
    const TemporaryFolder folder;
    const std::string library = folder.file("kernel.so");
    write_file(library, built.bytes);
    const SharedLibrary& loaded = library_.emplace(std::vector{library});
    if (!loaded.loaded())
      fail({}, "cannot load the compiled kernel: {}. Set TMPDIR to a folder that allows execution", loaded.failure());
    loaded.bind(entry_, "tile_call");
    void (*bind_scratch)(void* (*)(int64_t), void (*)(void*)) = nullptr;
    loaded.bind(bind_scratch, "tile_bind");
    bind_scratch(ThreadScratch::acquire, ThreadScratch::release);
    void (*bind_pool)(decltype(&run_on_pool)) = nullptr;
    loaded.bind(bind_pool, "tile_bind_pool");
    bind_pool(run_on_pool);
    for (const Stmt& launch : function().body) grids_.emplace_back(function(), launch);
  }

  // OpenMP's threads stay, and so must its code.
  ~CProgram() override {
    if (library_) library_->close("omp_get_max_threads");
  }

  void check(Call& call, const Arguments& arguments) override {
    expect_host_memory(function(), arguments);
    for (const CallGrid& grid : grids_) grid(call);  // it refuses one that is too large
  }

  void run(Call& call, const Arguments& arguments) override {
    check(call, arguments);
    std::exception_ptr failure;
    std::exception_ptr* const outer = std::exchange(pool_failure(), &failure);
    const CStatus status = entry_(call.values.data(), cpu_threads());
    pool_failure() = outer;
    if (failure) std::rethrow_exception(failure);
    if (status == CStatus::OutOfMemory)
      fail({}, "kernel `{}` could not allocate its tiles. Make them smaller, or use fewer threads", function().name);
    if (status == CStatus::NoAmx) fail({}, "kernel `{}`: {}", function().name, amx_refusal);
    if (status == CStatus::FailedAssert)
      fail({}, "kernel `{}` failed a device_assert; its message is on the standard error", function().name);
  }

  std::string build_log() const override { return log_; }

 private:
  /// Where this thread's call keeps what the pool threw, which must not pass through C.
  static std::exception_ptr*& pool_failure() {
    thread_local std::exception_ptr* failure = nullptr;
    return failure;
  }

  /// Gives 0 if there is no pool, and a negative status that ends the call if it fails.
  static int run_on_pool(void (*work)(void*, int, int), void* launch, int64_t blocks) noexcept {
    const std::shared_ptr<const CpuPool> pool = CpuPoolSetting::instance().get();
    if (!pool) return 0;
    const int count = static_cast<int>(std::min<int64_t>(pool->threads, blocks));
    try {
      pool->run(count, [&](int thread) { work(launch, thread, count); });
    } catch (...) {
      *pool_failure() = std::current_exception();
      return -1;
    }
    return 1;
  }

  CStatus (*entry_)(const Bits*, int) = nullptr;
  List<CallGrid> grids_;
  Optional<SharedLibrary> library_;
  std::string log_;
};

}  // namespace tile::detail
