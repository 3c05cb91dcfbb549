#pragma once

#include "tile/runtime/program.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// A kernel whose launches are built apart, because their compiler options differ.
class ProgramSequence final : public Program {
 public:
  ProgramSequence(Module lowered, List<std::shared_ptr<Program>> parts)
      : Program(std::move(lowered)), parts_(std::move(parts)) {}

  void check(Call& call, const Arguments& arguments) override {
    for (const auto& part : parts_) part->check(call, arguments);
  }
  void run(Call& call, const Arguments& arguments) override {
    check(call, arguments);  // a refusal must not leave the earlier launches done
    for (const auto& part : parts_) part->run(call, arguments);
  }
  void load(Device device) override {
    for (const auto& part : parts_) part->load(device);
  }
  std::string ptx() const override { return gather(&Program::ptx); }
  std::string build_log() const override { return gather(&Program::build_log); }

 private:
  std::string gather(std::string (Program::*text)() const) const {
    std::string all;
    for (const auto& part : parts_) all += (*part.*text)();
    return all;
  }

  List<std::shared_ptr<Program>> parts_;
};

}  // namespace tile::detail
