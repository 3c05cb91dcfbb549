#pragma once

#include "tile/engine/module.hpp"
#include "tile/ir/binding.hpp"
#include "tile/runtime/device.hpp"

namespace tile::detail {

/// One variant of a specialisation, built for its target. Safe to use from several threads.
class Program {
 public:
  /// `source` is empty, or what printing would give.
  explicit Program(Module lowered, const std::string& source = "")
      : module_(std::move(lowered)), source_(source.empty() ? print_source(module_) : source) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  /// Throws what run() would throw to refuse the call, and runs nothing.
  virtual void check(Call& call, const Arguments& arguments) = 0;
  virtual void run(Call& call, const Arguments& arguments) = 0;
  virtual void load(Device /*device*/) {}
  virtual std::string ptx() const { return ""; }
  virtual std::string build_log() const { return ""; }

  const Module& module() const { return module_; }
  const Function& function() const { return ir_of(module_); }
  const std::string& source() const { return source_; }

 private:
  Module module_;
  std::string source_;
};

}  // namespace tile::detail
