// The verifier: one walk over the fields of every statement, which tracks what is in scope.
#pragma once

#include "tile/ir/schedule.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/verify.hpp"
#include "tile/support/error.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

class IrVerifier final : Fields {
 public:
  IrVerifier(const Function& function, const char* stage) : function_(function), stage_(stage) {}

  void run() {
    for (const Constant& constant : function_.constants) declare(constant.variable.get());
    for (const Variable& variable : function_.dynamic) declare(variable.get());
    for (const Parameter& parameter : function_.parameters) {
      declare(parameter.tensor ? static_cast<const void*>(parameter.tensor.get()) : parameter.scalar.get());
    }
    for (const Requirement& requirement : function_.requirements) check(requirement.condition);
    for (const Stmt& stmt : function_.body) {
      require(stmt.is<Launch>(), "a function holds only launches");
      check(stmt);
    }
  }

 private:
  void require(bool holds, const char* rule) const {
    if (!holds) refuse(rule, {});
  }
  void require(bool holds, const char* rule, const Expr& culprit) const {
    if (!holds) refuse(rule, culprit);
  }
  [[noreturn]] void refuse(const char* rule, const Expr& culprit) const {
    internal_error("after {}, `{}` from {} breaks the rule that {}{}\n{}", stage_, keyword_, to_string(location_), rule,
                   culprit.defined() ? ": " + to_script(culprit) : "", to_script(function_));
  }

  void declare(const void* node) {
    require(in_scope_.insert(node), "a name is not declared again within its scope");
    declared_.push_back(node);
  }
  void forget_from(size_t mark) {
    for (; declared_.size() > mark; declared_.pop_back()) in_scope_.erase(declared_.back());
  }

  void check_access(const Buffer& buffer, const Exprs& indices) {
    require(buffer->addressed || in_scope_.contains(buffer.get()), "a buffer is in scope");
    const bool flattened = buffer->scope == Scope::Global && indices.size() == 1 && function_.target;
    require(indices.size() == buffer->shape.size() || flattened, "an access has its buffer's rank");
    for (const Expr& index : indices) require(is_signed(index->type), "an index is a signed integer", index);
  }

  static bool is_well_typed(const Expr& value) {
    const Exprs& args = value->args;
    switch (value->op) {
      case Op::Literal:
      case Op::Variable:
      case Op::Address: return true;
      case Op::Stamp: return false;
      case Op::Load: return value->type == value->buffer->type;
      case Op::Cast: return value->type != args[0]->type;
      case Op::BitCast: return bytes_of(value->type) == bytes_of(args[0]->type);
      case Op::Select:
        return args[0]->type == DType::Bool && args[1]->type == value->type && args[2]->type == value->type;
      case Op::And:
      case Op::Or:
      case Op::Not:
        return value->type == DType::Bool && args[0]->type == DType::Bool && args.back()->type == DType::Bool;
      case Op::Broadcast: return args[0]->type == value->type;
      default: break;
    }
    const DType operands = args[0]->type;
    return operands == args.back()->type && operands == promoted(operands) &&
           value->type == (is_comparison(value->op) ? DType::Bool : operands) &&
           (!is_math_function(value->op) || is_float(operands));
  }

  void check(const Expr& value) {
    const int arity = info(value->op).arity;
    require(arity < 0 || value->args.size() == static_cast<size_t>(arity), "an operation has its number of operands");
    for (const Expr& arg : value->args) check(arg);
    require(is_well_typed(value), "operand and result types agree", value);
    if (value->variable) require(in_scope_.contains(value->variable.get()), "a variable is in scope", value);
    if (value->buffer) check_access(value->buffer, value->args);
  }

  void check(const Stmt& stmt) {
    keyword_ = stmt.keyword();
    location_ = stmt.location();
    if (const auto* let = stmt.as<Let>())
      require(let->variable->type == let->value->type, "a name has its value's type");
    if (const auto* store = stmt.as<Store>()) {
      require(store->target.buffer->type == store->value->type, "a store does not convert", store->value);
    }
    if (const auto* branch = stmt.as<Branch>()) require(branch->condition->type == DType::Bool, "a condition is bool");
    if (const auto* loop = stmt.as<For>())
      require(loop->variable->type == loop->extent->type, "a counter has its extent's type");
    if (const auto* assume = stmt.as<Assume>()) require(assume->condition->type == DType::Bool, "a condition is bool");
    if (const auto* atomic = stmt.as<Atomic>()) {
      require(atomic->op == Op::CompareExchange
                  ? atomic->expected.defined() && atomic->expected->type == atomic->value->type
                  : !atomic->expected.defined(),
              "a compare_exchange, and no other atomic, expects a value of its type");
    }
    require(!stmt.is<BreakLoop>() || in_loop_, "a break is inside a loop");

    const bool was_in_loop = in_loop_;
    if (!stmt.is<Branch>() && !stmt.is<Named>())
      in_loop_ = stmt.is<For>() || stmt.is<Loop>() || stmt.is<PersistentFor>();
    const size_t mark = declared_.size();
    const size_t blocks_before = blocks_seen_;
    stmt.inspect(*this);
    if (blocks_seen_ != blocks_before) forget_from(mark);
    in_loop_ = was_in_loop;
  }

  void value(const char* /*name*/, Expr& value) override {
    if (value.defined()) check(value);
  }
  void binds(const char* /*name*/, Variable& variable) override {
    if (variable) declare(variable.get());
  }
  void declares(Buffer& buffer) override { declare(buffer.get()); }
  void access(const char* name, Access& access, Use use) override {
    Fields::access(name, access, use);
    check_access(access.buffer, access.indices);
  }
  void block(const char* /*name*/, Block& block) override {
    ++blocks_seen_;
    const size_t mark = declared_.size();
    for (const Stmt& stmt : block) check(stmt);
    forget_from(mark);
  }

  const Function& function_;
  const char* stage_;
  const char* keyword_ = "kernel";
  SourceLocation location_;
  Set<const void*> in_scope_;
  List<const void*> declared_;
  size_t blocks_seen_ = 0;
  bool in_loop_ = false;
};

TILE_API void verify_ir(const Function& function, const char* stage) { IrVerifier(function, stage).run(); }

}  // namespace tile::detail
