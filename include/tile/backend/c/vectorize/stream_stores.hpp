// Non-temporal stores for large outputs.
#pragma once

#include "tile/arith/context.hpp"
#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

class StoreStreamer final : public ContextRewriter {
 public:
  explicit StoreStreamer(const Function& function) : ContextRewriter(function), read_(effects_of(function.body).read) {}

 private:
  static constexpr int64_t smallest_tensor = 32 << 20;  // bytes; a smaller one may be read from the cache next
  static constexpr int64_t shortest_run = 1024;         // bytes; a line that is partly streamed is very slow

  /// Holds if the tensor is large. Undefined if `store` is not a long run of writes to a tensor that is only written.
  Expr streams(const Store& store, const For& loop) {
    const Buffer& tensor = store.target.buffer;
    const int64_t bytes = bytes_of(tensor->type);
    const int lanes = store.value->lanes;
    if (tensor->scope != Scope::Global || tensor->may_alias || read_.contains(tensor) || tensor->type == DType::Bool ||
        lanes * bytes < 16 || step_of(store.target.indices[0], loop.variable) != lanes ||
        analyzer().range(loop.extent).high < shortest_run / (lanes * bytes)) {
      return {};
    }
    Expr elements = 1;
    for (const Expr& extent : tensor->shape) elements = elements * extent;
    return analyzer().simplify(less_equal(smallest_tensor / bytes, elements));
  }

  Block visit(const Stmt& stmt) override {
    // Streamed stores are weakly ordered, so an atomic would not publish them.
    if (stmt.is<Launch>() && (contains<Atomic>({stmt}) || contains<MemoryFence>({stmt}))) return {stmt};
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) return {descend(stmt)};
    For streaming = *loop;
    Expr large = truth(true);
    bool found = false;
    for (Stmt& inner : streaming.body) {
      const auto* store = inner.as<Store>();
      const Expr condition = store != nullptr ? streams(*store, *loop) : Expr();
      if (!condition.defined() || is_literal(condition, 0)) continue;
      large = both(large, condition);
      found = true;
      inner = Stmt(StreamStore{store->target, store->value}, inner.location());
    }
    if (!found) return {descend(stmt)};
    return is_literal(large, 1) ? Block{streaming} : Block{Branch{large, {streaming}, {stmt}}};
  }

  BufferSet read_;
};

/// An ordinary store first reads its cache line from memory. Vector loops that fill a large tensor skip that read.
///
///   for i: Y[16i : 16i + 16] = v      ->      if Y is large: for i: stream_store(Y[16i], v)
///                                             else:          the loop as it was
struct StreamStores {
  static constexpr Contract contract{.name = "stream_stores", .needs = Form::NoParallelLoops};

  static Function run(const Function& function) {
    return cpu_of(function.target.value()).is_x86() ? StoreStreamer(function).run(function) : function;
  }
};

}  // namespace tile::detail::cpu
