// Tracing: a kernel's body runs once as ordinary C++, and each construct that it meets adds to the IR. A Trace holds
// the function so far, and the loops and branches that are still open.
#pragma once

#include <memory>
#include "tile/ir/address_space.hpp"
#include "tile/ir/build.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/visit.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

enum class FrameKind : uint8_t { Function, Launch, Loop, Parallel, Threads, Branch, Named };

/// The blocks that are open, and the names in scope, while one kernel is traced.
///
/// Building an expression records nothing. One that reads memory carries a stamp of where it was built; if a later
/// statement uses it, a Let is put at that place, so that a value is read where it is written.
class Trace {
 public:
  Trace(const std::string& name, SourceLocation where);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  Buffer tensor(BufferNode node, Provision provision);
  Buffer address_space(DType type, SourceLocation where) {
    Buffer space = make_address_space(type, where);
    declare(space.get(), 0);
    return space;
  }
  Expr scalar(const std::string& name, DType type);
  /// The variable for a Const, or for a Dyn. The same name gives the same one.
  Expr symbol(const char* name, DType type, bool dynamic, const Expr& fallback);
  /// Refuses values of a Const or a Scalar that the type which it was declared with cannot hold.
  void bound_by_type(const Expr& symbol, DType declared);
  void finish_signature();
  Expr sm_count();
  /// The language's own, which may stand anywhere.
  void require(const Expr& condition, SourceLocation where, std::string reason);
  void require_of_user(const Expr& condition, SourceLocation where, std::string reason);
  bool uses_dynamic_extent(const Expr& value) const {
    return any_of(function_.dynamic, [&](const Variable& extent) { return uses(value, extent); });
  }
  static void allow_aliasing(const Buffer& tensor);

  Expr stamp(const Expr& value, SourceLocation where);
  /// `value` as it is now, in a form that reads no memory.
  inline Expr evaluate_once(const Expr& value, SourceLocation where);
  /// A value that the host can compute before a launch.
  Expr host_value(const Expr& value, const char* what, SourceLocation where);

  Buffer allocate(BufferNode node);
  /// The statement with its values read where they were written.
  inline Stmt resolve(const Stmt& stmt);
  void emit(const Stmt& stmt);
  /// Like emit, for an operation that the whole block carries out together, unless `tile` is a Local.
  void emit_operation(const Stmt& stmt, const Buffer& tile);
  void emit_jump(const Stmt& stmt);

  /// Starts the blocks of `head`, whose variables are then in scope.
  void open(FrameKind kind, const Stmt& head);
  void open_launch(const Launch& head, SourceLocation where);
  /// Ends the first block of a Branch and starts the second.
  void open_otherwise();
  /// Gives the finished statement.
  Stmt close();
  /// For a loop that C++ left early. A destructor cannot throw, so the next step reports it.
  void abandon(SourceLocation where) noexcept {
    if (abandoned_.file == nullptr) abandoned_ = where;
  }

  Launch& launch(const char* what, SourceLocation where);
  void expect_inside_threads(const char* what, SourceLocation where) const;
  void expect_whole_block(const char* what, SourceLocation where) const;
  bool is_per_thread() const {
    return innermost(FrameKind::Threads) != nullptr || innermost(FrameKind::Parallel) != nullptr;
  }
  SourceLocation last_location() const { return last_location_; }
  Function finish();

 private:
  class Resolver;
  class BlockFiller;

  void add_requirement(Requirement requirement);
  /// A large value that reads no memory, and the Let in `slot` that holds it.
  struct NamedValue {
    Expr value;
    Expr name;
    size_t slot = 0;
  };
  struct Frame {
    FrameKind kind;
    Optional<Stmt> head;
    size_t id;
    size_t outer_names;
    List<Block> slots{Block()};  // each is a statement and then the Lets for values read after it
    Optional<Block> first_block{};
    Map<const ExprNode*, NamedValue> named{};
  };
  struct Stamp {
    size_t frame_id;
    size_t slot;
    SourceLocation location;
    Expr bound{};
  };

  void check_usable(SourceLocation where) const;
  const Frame* innermost(FrameKind kind) const;
  size_t depth_of(const void* node, const std::string& name, SourceLocation where) const;
  void check_assignable(const Buffer& buffer, SourceLocation where) const;
  void declare(const void* node, size_t depth);
  void count_statement(SourceLocation where);
  Block take_block();

  Function function_;
  List<Frame> frames_;
  List<Stamp> stamps_;
  List<const void*> names_;  // in scope, the latest last
  Map<const void*, size_t> depths_;
  int64_t statements_ = 0;
  Launch launch_;
  size_t frames_opened_ = 0;
  bool signature_done_ = false;
  SourceLocation abandoned_;
  SourceLocation last_location_;
};

/// Brings a statement's variables into scope, or hands it its finished blocks.
class Trace::BlockFiller final : public Fields {
 public:
  explicit BlockFiller(Trace& trace) : trace_(&trace) {}
  BlockFiller(Block first, Block second) : next_(std::move(first)), after_(std::move(second)) {}

  void binds(const char* /*name*/, Variable& variable) override {
    if (trace_ != nullptr && variable) trace_->declare(variable.get(), trace_->frames_.size());
  }
  void block(const char* /*name*/, Block& block) override {
    if (trace_ != nullptr) return;
    std::swap(block, next_);
    std::swap(next_, after_);
  }

 private:
  Trace* trace_ = nullptr;
  Block next_;
  Block after_;
};

inline Trace::Trace(const std::string& name, SourceLocation where) : function_{name, where} {
  frames_.push_back({FrameKind::Function, std::nullopt, frames_opened_++, 0});
}

inline void Trace::declare(const void* node, size_t depth) {
  if (depths_.insert(node, depth)) names_.push_back(node);
}

inline void Trace::count_statement(SourceLocation where) {
  constexpr int64_t statement_limit = 100'000;
  if (++statements_ > statement_limit)
    fail(where, "the kernel has over {} statements. Use Serial in place of a C++ loop", statement_limit);
}

inline Buffer Trace::tensor(BufferNode node, Provision provision) {
  // Not const underneath, so that allow_aliasing may still mark it.
  Buffer buffer = make_node(std::move(node));
  function_.parameters.push_back({buffer, nullptr, provision});
  declare(buffer.get(), 0);
  return buffer;
}

inline void Trace::allow_aliasing(const Buffer& tensor) { const_cast<BufferNode&>(*tensor).may_alias = true; }

inline Expr Trace::scalar(const std::string& name, DType type) {
  const Variable variable = make_variable(name, type);
  function_.parameters.push_back({nullptr, variable});
  declare(variable.get(), 0);
  return variable;
}

inline Expr Trace::symbol(const char* name, DType type, bool dynamic, const Expr& fallback) {
  const auto refuse = [&] { fail(function_.location, "two different constants are named `{}`. Rename one", name); };
  for (const Variable& known : function_.dynamic) {
    if (known->name != name) continue;
    if (!dynamic) refuse();
    return known;
  }
  // Constants stay sorted, since the order in which operands are evaluated differs between compilers.
  auto* place = function_.constants.begin();
  while (place != function_.constants.end() && place->variable->name.compare(name) < 0) ++place;
  if (place != function_.constants.end() && place->variable->name == name) {
    if (dynamic || place->variable->type != type || !same(place->value, fallback)) refuse();
    return place->variable;
  }
  if (dynamic && signature_done_) {
    fail(function_.location, "no tensor of `{}` has the extent `{}`. Use it in a parameter, or pass a Scalar",
         function_.name, name);
  }
  const Variable variable = make_variable(name, type);
  if (dynamic) function_.dynamic.push_back(variable);
  if (!dynamic) function_.constants.insert(place, {variable, fallback});
  return variable;
}

inline void Trace::bound_by_type(const Expr& symbol, DType declared) {
  if (declared == symbol->type) return;
  const Bits low = smallest_integer(declared);
  const Bits high = largest_integer(declared);
  const std::string reason = formatted("`{}` is of type {}, which cannot hold this value. Pass one from {} to {}",
                                       symbol->variable->name, name_of(declared), as_integer(low), high);
  // These come first, and are sorted as the constants are.
  auto* place = function_.requirements.begin();
  for (; place != function_.requirements.end() && place->bounds_type && place->reason.compare(reason) <= 0; ++place) {
    if (place->reason == reason) return;
  }
  const Expr value = cast_to(index_type, symbol);
  const Expr fits = both(less_equal(as_integer(low), value), less_equal(value, as_integer(high)));
  function_.requirements.insert(place, {fits, function_.location, reason, true});
}

inline void Trace::finish_signature() {
  signature_done_ = true;
  for (const Variable& variable : function_.dynamic) {
    bool stands_alone = false;
    for (const Parameter& parameter : function_.parameters) {
      if (!parameter.tensor) continue;
      for (const Expr& extent : parameter.tensor->shape) stands_alone = stands_alone || extent->variable == variable;
      for (const Expr& stride : parameter.tensor->strides) stands_alone = stands_alone || stride->variable == variable;
    }
    if (!stands_alone)
      fail(function_.location, "`{}` cannot be read from a tensor. Use it alone as an extent or stride",
           variable->name);
  }
}

inline Expr Trace::sm_count() {
  if (!function_.sm_count) function_.dynamic.push_back(function_.sm_count = make_variable("sm_count"));
  return function_.sm_count;
}

inline void Trace::require(const Expr& condition, SourceLocation where, std::string reason) {
  add_requirement({host_value(condition, "the shape of a view", where), where, std::move(reason)});
}

inline void Trace::require_of_user(const Expr& condition, SourceLocation where, std::string reason) {
  if (frames_.size() <= 2) {
    const Expr stated = host_value(condition, "a requirement", where);
    if (!reason.empty()) reason += formatted(": require({}) does not hold", to_script(stated));
    return add_requirement({stated, where, std::move(reason)});
  }
  // A helper that checks its arguments may be called again in a loop.
  if (!any_of(function_.requirements, [&](const Requirement& one) { return same(one.condition, condition); }))
    fail(where, "require() is checked before the kernel runs. Move it out of loops and branches");
}

inline void Trace::add_requirement(Requirement requirement) {
  if (function_.sm_count && uses(requirement.condition, function_.sm_count))
    fail(requirement.location, "a requirement cannot use sm_count(), which differs between devices. Use min or select");
  function_.requirements.push_back(std::move(requirement));
}

inline Expr Trace::stamp(const Expr& value, SourceLocation where) {
  constexpr int depth_limit = 2000;
  if (value->depth > depth_limit)
    fail(where, "an expression is nested over {} deep. Keep part of it in a Var", depth_limit);
  if (where.file != nullptr) last_location_ = where;
  if (!value->reads_memory) return value;
  stamps_.push_back({frames_.back().id, frames_.back().slots.size() - 1, where});
  return Expr(ExprNode{Op::Stamp, value->type, {value}, stamps_.size() - 1});
}

inline Expr Trace::host_value(const Expr& value, const char* what, SourceLocation where) {
  if (value->reads_memory || (value->variable && depth_of(value->variable.get(), value->variable->name, where) > 0)) {
    fail(where, "{} is computed before the launch, so it may use only constants, extents and Scalar parameters", what);
  }
  for (const Expr& arg : value->args) host_value(arg, what, where);
  return value;
}

inline void Trace::check_usable(SourceLocation where) const {
  if (abandoned_.file != nullptr) {
    fail(abandoned_, "a C++ break or return left this loop while it was being traced. Use Break() or Return()");
  }
  if (where.file != nullptr && frames_.size() == 1)
    fail(where, "this is outside every launch. Move it into a Kernel loop");
}

inline const Trace::Frame* Trace::innermost(FrameKind kind) const {
  for (size_t depth = frames_.size(); depth-- > 0;) {
    if (frames_[depth].kind == kind) return &frames_[depth];
  }
  return nullptr;
}

inline size_t Trace::depth_of(const void* node, const std::string& name, SourceLocation where) const {
  for (const Variable& variable : function_.dynamic) {
    if (variable.get() == node) return 0;
  }
  for (const Constant& constant : function_.constants) {
    if (constant.variable.get() == node) return 0;
  }
  if (const auto* found = depths_.find(node); found != nullptr) return *found;
  fail(where, "`{}` is used outside its scope. Keep the value in a Var or tile declared further out", name);
}

inline void Trace::check_assignable(const Buffer& buffer, SourceLocation where) const {
  if (buffer->scope != Scope::Local) return;
  for (size_t depth = depth_of(buffer.get(), buffer->name, where); depth < frames_.size(); ++depth) {
    const FrameKind kind = frames_[depth].kind;
    if (kind != FrameKind::Parallel && (kind != FrameKind::Threads || !buffer->shape.empty())) continue;
    fail(where,
         "this assigns to a {} declared outside the loop at {}, whose iterations are independent. Use reduce_sum or an "
         "atomic, or declare it inside",
         buffer->shape.empty() ? "Var" : "Local", to_string(frames_[depth].head->location()));
  }
}

inline Buffer Trace::allocate(BufferNode node) {
  const SourceLocation where = node.location;
  if (node.scope != Scope::Local && is_per_thread()) {
    fail(where, "a Shared or Fragment tile belongs to the whole block. Declare it outside this loop, or use a Local");
  }
  Buffer buffer = make_buffer(std::move(node));
  emit({Allocate{buffer}, where});
  declare(buffer.get(), frames_.size());
  return buffer;
}

inline void Trace::emit(const Stmt& stmt) {
  check_usable(last_location_ = stmt.location());
  count_statement(stmt.location());
  const Stmt resolved = resolve(stmt);
  BlockFiller declarer(*this);
  resolved.inspect(declarer);
  frames_.back().slots.push_back({resolved});
}

inline void Trace::expect_whole_block(const char* what, SourceLocation where) const {
  if (!is_per_thread()) return;
  const Frame* loop = innermost(innermost(FrameKind::Threads) != nullptr ? FrameKind::Threads : FrameKind::Parallel);
  const Frame* branch = innermost(FrameKind::Branch);
  const bool conditional = branch != nullptr && branch > loop;
  fail(where, "{} needs the whole block, but stands {} at {}, which differs between threads. Move it out of the loop",
       what, conditional ? "under the condition" : "in the loop",
       to_string((conditional ? branch : loop)->head->location()));
}

inline void Trace::emit_operation(const Stmt& stmt, const Buffer& tile) {
  if (tile->scope != Scope::Local) expect_whole_block(stmt.keyword(), stmt.location());
  emit(stmt);
}

inline void Trace::emit_jump(const Stmt& stmt) {
  for (size_t depth = frames_.size(); depth-- > 0;) {
    const FrameKind kind = frames_[depth].kind;
    if (kind == (stmt.is<BreakLoop>() ? FrameKind::Loop : FrameKind::Launch)) return emit(stmt);
    if (kind == FrameKind::Parallel || kind == FrameKind::Threads) {
      fail(stmt.location(),
           "{} cannot leave the loop at {}, whose iterations are independent. Put the rest under an If", stmt.keyword(),
           to_string(frames_[depth].head->location()));
    }
  }
  fail(stmt.location(), "{} has no loop to leave. Move it into one", stmt.keyword());
}

inline void Trace::open(FrameKind kind, const Stmt& head) {
  constexpr size_t nesting_limit = 64;
  const SourceLocation where = head.location();
  check_usable(kind == FrameKind::Launch ? SourceLocation() : where);
  count_statement(where);
  if (frames_.size() > nesting_limit)
    fail(where, "loops and branches are nested over {} deep. Flatten some", nesting_limit);
  if ((kind == FrameKind::Parallel || kind == FrameKind::Threads) && innermost(FrameKind::Threads) != nullptr) {
    fail(where, "this loop is inside Threads(), where each thread is on its own. Use Serial");
  }
  if (kind == FrameKind::Threads && innermost(FrameKind::Parallel) != nullptr) {
    fail(where, "Threads() is inside a Parallel loop. Move it out");
  }
  const Stmt resolved = resolve(head);
  frames_.push_back({kind, resolved, frames_opened_++, names_.size()});
  BlockFiller declarer(*this);
  if (kind != FrameKind::Launch) resolved.inspect(declarer);
  if (kind == FrameKind::Threads) declare(launch_.thread.get(), frames_.size());
}

inline void Trace::open_launch(const Launch& head, SourceLocation where) {
  check_usable({});
  if (frames_.size() > 1) fail(where, "a Kernel is inside another. Put launches one after another");
  for (const Expr& extent : head.grid) host_value(extent, "a grid", where);
  launch_ = head;
  open(FrameKind::Launch, {head, where});
  for (const Variable& block : head.blocks) declare(block.get(), frames_.size());
}

inline Block Trace::take_block() {
  check_usable({});
  Frame& frame = frames_.back();
  Block block;
  for (const Block& slot : frame.slots) append(block, slot);
  if (frame.kind == FrameKind::Branch && block.empty() && !frame.first_block) {
    fail(frame.head->location(),
         "this If is empty. To change a value under a condition, assign to a Var or use select");
  }
  for (; names_.size() > frame.outer_names; names_.pop_back()) depths_.erase(names_.back());
  return block;
}

inline void Trace::open_otherwise() {
  Block first = take_block();
  Frame& frame = frames_.back();
  frame.first_block = std::move(first);
  frame.slots.assign(1, Block());
  frame.named.clear();
  frame.id = frames_opened_++;
}

inline Stmt Trace::close() {
  Block last = take_block();
  const Frame frame = std::move(frames_.back());
  frames_.pop_back();
  BlockFiller fill =
      frame.first_block ? BlockFiller(*frame.first_block, std::move(last)) : BlockFiller(std::move(last), {});
  const Stmt head = frame.kind == FrameKind::Launch ? Stmt(launch_, frame.head->location()) : *frame.head;
  Stmt closed = head.edited(fill);
  frames_.back().slots.push_back({closed});
  return closed;
}

inline Launch& Trace::launch(const char* what, SourceLocation where) {
  if (frames_.size() == 1) fail(where, "{} is outside every launch. Move it into a Kernel loop", what);
  return launch_;
}

inline void Trace::expect_inside_threads(const char* what, SourceLocation where) const {
  if (innermost(FrameKind::Threads) == nullptr)
    fail(where, "{} has a meaning only inside Threads(). Move it there", what);
}

inline Function Trace::finish() {
  check_usable({});
  for (const Block& slot : frames_[0].slots) append(function_.body, slot);
  if (function_.body.empty()) fail(function_.location, "kernel `{}` is empty. Give it a Kernel loop", function_.name);
  return std::move(function_);
}

}  // namespace tile::detail
