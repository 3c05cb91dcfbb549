// Prints a function as a script: its settings, its signature, and each statement from its fields.
#pragma once

#include "tile/ir/address_space.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/script/value_printer.hpp"
#include "tile/layout/algebra.hpp"
#include "tile/support/stack.hpp"
#include "tile/target/pass_context.hpp"

namespace tile::detail {

/// The first line of a statement, from its fields. Those that are absent or usual are left out.
class StatementHead final : public Fields {
 public:
  StatementHead(const Stmt& stmt, ScriptValuePrinter& values) : values_(values) {
    stmt.inspect(*this);
    while (!bound_.empty() && bound_.back() == "_") bound_.pop_back();
    line =
        formatted("{}{}{}({})", join(bound_, ", "), bound_.empty() ? "" : " = ", stmt.keyword(), join(fields_, ", "));
  }

  std::string line;
  List<std::pair<const char*, const Block*>> blocks;

 private:
  void add(const char* name, const std::string& text) { fields_.push_back(formatted("{}: {}", name, text)); }

  void binds(const char* /*name*/, Variable& variable) override {
    bound_.push_back(variable ? values_.declare(variable) : "_");
  }
  void binds_each(const char* /*name*/, List<Variable>& all) override {
    bound_.push_back("[" + join(all, ", ", [&](const Variable& one) { return values_.declare(one); }) + "]");
  }
  void declares(Buffer& buffer) override { bound_.push_back(values_.declare(buffer)); }
  void block(const char* name, Block& block) override { blocks.emplace_back(name, &block); }

  void value(const char* name, Expr& value) override {
    if (value.defined()) add(name, values_.text(value));
  }
  void values(const char* name, Exprs& all) override {
    if (!all.empty()) add(name, "[" + values_.text(all) + "]");
  }
  void number(const char* name, int64_t& number) override { add(name, std::to_string(number)); }
  void option(const char* name, int64_t& given, int64_t absent) override {
    if (given != absent) number(name, given);
  }
  void numbers(const char* name, List<int64_t>& all) override {
    if (!all.empty()) add(name, "[" + join(all, ", ") + "]");
  }
  void flag(const char* name, bool& set) override {
    if (set) add(name, "true");
  }
  void text(const char* name, std::string& text) override {
    if (!text.empty()) add(name, json_string(text));
  }
  void operation(const char* name, Op& op) override { add(name, info(op).name); }
  void choice(const char* name, uint8_t& index, std::span<const char* const> words) override {
    if (index != 0) add(name, words[index]);
  }
  void layout(const char* name, Optional<FragmentLayout>& layout) override {
    if (layout) add(name, formatted("[{}] {}", join(layout->shape, ", "), to_string(*layout)));
  }
  void layout(const char* name, Optional<SharedLayout>& layout) override {
    if (layout) add(name, to_string(*layout));
  }
  void access(const char* name, Access& access, Use /*use*/) override { add(name, values_.text(access)); }
  void accesses(const char* name, List<Access>& all, Use /*use*/) override {
    if (!all.empty()) add(name, "[" + join(all, ", ", [&](const Access& one) { return values_.text(one); }) + "]");
  }
  void region(const char* name, Region& region, Use /*use*/) override { add(name, values_.text(region)); }

  ScriptValuePrinter& values_;
  std::vector<std::string> bound_;
  std::vector<std::string> fields_;
};

class ScriptPrinter {
 public:
  std::string print(const Function& function, bool mid_phase) {
    print_settings(function, mid_phase);
    for (const Constant& constant : function.constants) {
      const std::string value = constant.value.defined() ? " = " + values_.text(constant.value) : "";
      line("const " + values_.declare(constant.variable, true) + value);
    }
    for (const Choice& choice : function.choices)
      line("choose " + join(choice, ", ", [&](const Candidate& candidate) { return spell(candidate); }));
    for (const Variable& variable : function.dynamic)
      line((variable == function.sm_count ? "sm_count " : "dyn ") + values_.declare(variable, true));
    for (const Buffer& space : address_spaces_in(function.body)) line("address_space " + values_.declare(space));
    line(formatted("kernel {}({}) {{", ScriptValuePrinter::aliased(to_identifier(function.name), function.name),
                   join(function.parameters, ", ", [&](const Parameter& parameter) { return declare(parameter); })));
    ++depth_;
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      const Expr& typical = function.parameters[i].typical;
      if (typical.defined()) line(formatted("typical({}, {})", i, values_.text(typical)));
    }
    for (const Requirement& requirement : function.requirements) {
      line(formatted("require({}{})", values_.text(requirement.condition),
                     requirement.reason.empty() ? "" : ", " + json_string(requirement.reason)));
    }
    for (const Expr& assumption : function.assumptions) line("assume(" + values_.text(assumption) + ")");
    for (const Stmt& stmt : function.body) print(stmt);
    return out_ + "}\n";
  }

 private:
  void print_settings(const Function& function, bool mid_phase) {
    line(formatted("tile script {}", script_version));
    if (function.stage != Stage::Traced) line(formatted("stage {}", stage_words[static_cast<int>(function.stage)]));
    if (mid_phase) line("mid_phase");
    if (function.target) line("target " + json_string(function.target->str()));
    for (const PassSwitch& known : pass_switches) {
      if (!(function.switches.*known.value)) line(formatted("disable {}", known.name));
    }
    if (function.variant == Variant::General) line("general_variant");
    if (function.aligned_tensors) line("aligned_tensors");
    if (function.first_launch > 0) line(formatted("first_launch {}", function.first_launch));
  }

  std::string spell(const Candidate& candidate) {
    const auto setting = [&](const Constant& one) {
      return values_.text(Expr(one.variable)) + ": " + values_.text(one.value);
    };
    return "[" + join(candidate, ", ", setting) + "]";
  }

  std::string declare(const Parameter& parameter) {
    if (!parameter.tensor) return values_.declare(parameter.scalar, true);
    std::string declared = values_.declare(parameter.tensor, true);
    if (parameter.provision == Provision::Caller) return declared;
    return declared + " " + provision_words[static_cast<int>(parameter.provision)];
  }

  void print(const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) {
      const std::string target = values_.text(store->target);
      return line(target + " = " + values_.text(store->value));
    }
    if (const auto* let = stmt.as<Let>()) {
      const std::string value = values_.text(let->value);
      return line("let " + values_.declare(let->variable) + " = " + value);
    }
    const size_t outer_scope = values_.names().open_scope();
    const StatementHead head(stmt, values_);
    if (head.blocks.empty()) return line(head.line);
    for (const auto& [name, block] : head.blocks) {
      const bool is_first = block == head.blocks[0].second;
      if (is_first || !block->empty()) line(is_first ? head.line + " {" : formatted("}} {} {{", name));
      const size_t scope = values_.names().open_scope();
      ++depth_;
      for (const Stmt& inner : *block) print(inner);
      --depth_;
      values_.names().close_scope(scope);
    }
    line("}");
    values_.names().close_scope(outer_scope);
  }

  void line(const std::string& text) { out_ += std::string(2 * depth_, ' ') + text + '\n'; }

  ScriptValuePrinter values_;
  std::string out_;
  size_t depth_ = 0;
};

TILE_API std::string to_script(const Function& function, bool mid_phase) {
  if (stack_is_short()) return on_own_stack([&] { return to_script(function, mid_phase); });
  return ScriptPrinter().print(function, mid_phase);
}
TILE_API std::string to_script(const Expr& value) { return ScriptValuePrinter().text(value); }

}  // namespace tile::detail
