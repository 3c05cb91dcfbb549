#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

class WaitPlacer {
 public:
  explicit WaitPlacer(const GpuCapabilities& gpu) : gpu_(gpu) {}

  Block place(const Block& block, bool drains = true) {
    Block out;
    for (const Stmt& stmt : block) {
      const size_t first = out.size();
      add(stmt, out);
      for (size_t i = first; i < out.size(); ++i) out[i] = out[i].at(stmt.location());
    }
    if (drains && !flying_.empty()) {
      retire([](const Product&) { return true; }, out);
      out.back() = out.back().at(block.back().location());
    }
    return out;
  }

 private:
  struct Product {
    Buffer accumulator;
    Buffer a;
    Buffer b;
    BufferSet waited_for_since{};  // the first tiles of pipelines

    bool reads(const Buffer& tile) const { return a == tile || b == tile; }
    bool operator==(const Product& other) const {
      return accumulator == other.accumulator && a == other.a && b == other.b;
    }
  };

  bool is_asynchronous(const Stmt& stmt) const {
    const auto* gemm = stmt.as<Gemm>();
    return gemm != nullptr && gpu_.atom_of(*gemm).asynchronous && !gpu_.atom_of(*gemm).promotes(*gemm);
  }

  /// Products end in order, so this waits for the last that `must_end`, and all before it.
  void retire(FunctionRef<bool(const Product&)> must_end, Block& out) {
    const Product* end = flying_.end();
    while (end != flying_.begin() && !must_end(end[-1])) --end;
    if (end == flying_.begin()) return;
    WarpgroupWait wait{flying_.end() - end, {}};
    BufferSet listed;
    for (const Product* later = end; later != flying_.end(); ++later)
      listed.insert_all(List{later->accumulator, later->a, later->b});
    for (const Product* product = flying_.begin(); product != end; ++product) {
      for (const Buffer& operand : {product->accumulator, product->a, product->b}) {
        if (listed.insert(operand)) wait.operands.push_back(origin(operand));
      }
    }
    if (const auto* reduce = out.empty() ? nullptr : out.back().as<Reduce>();
        reduce != nullptr && reduce->target.buffer->type == DType::Float)
      wait.after = origin(reduce->target.buffer);
    flying_.erase(flying_.begin(), end);
    out.emplace_back(wait);
  }

  void add(const Stmt& stmt, Block& out) {
    if (is_asynchronous(stmt)) {
      Gemm gemm = *stmt.as<Gemm>();
      retire(
          [&](const Product& other) {
            return other.accumulator == gemm.a.buffer || other.a == gemm.accumulator.buffer;
          },
          out);
      gemm.plan.left_in_flight = true;
      flying_.push_back({gemm.accumulator.buffer, gemm.a.buffer, gemm.b.buffer});
      out.emplace_back(gemm);
    } else if (const auto* release = stmt.as<RetireTiles>()) {
      retire(
          [&](const Product& product) {
            return (!release->spares_latest || product.waited_for_since.contains(release->tiles[0].buffer)) &&
                   any_of(release->tiles, [&](const Access& tile) { return product.reads(tile.buffer); });
          },
          out);
    } else if (const auto* wait = stmt.as<MbarrierWait>()) {
      for (Product& product : flying_) product.waited_for_since.insert(wait->tile.buffer);
      out.push_back(stmt);
    } else if (contains<Gemm>({stmt}) || contains<RetireTiles>({stmt}) || contains<MbarrierWait>({stmt}) ||
               may_jump_out({stmt})) {
      if (carries_through(stmt, out)) return;
      retire([](const Product&) { return true; }, out);
      out.push_back(map_blocks(stmt, [&](const Block& inner) { return WaitPlacer(gpu_).place(inner); }));
    } else {
      const Effects effects = effects_of({stmt});
      retire(
          [&](const Product& product) {
            return effects.touches(product.accumulator) ||
                   (product.a->scope == Scope::Fragment && effects.touches(product.a)) ||
                   changes(stmt, effects, product.a) || changes(stmt, effects, product.b);
          },
          out);
      out.push_back(stmt);
    }
  }

  /// Mending a pipeline's latest version ends with a barrier of its own, and touches no version that is being read.
  static bool changes(const Stmt& stmt, const Effects& effects, const Buffer& tile) {
    return effects.written.contains(tile) && !(stmt.is<Branch>() && contains<ProxyFence>({stmt}));
  }

  /// A loop whose trips end with the same products in flight as they start needs no wait around it.
  bool carries_through(const Stmt& stmt, Block& out) {
    if (!stmt.is<For>() || flying_.empty() || may_jump_out(stmt.as<For>()->body)) return false;
    WaitPlacer inside = *this;
    for (Product& product : inside.flying_) {
      walk({stmt}, [&](const Stmt& inner) {
        if (const auto* wait = inner.as<MbarrierWait>()) product.waited_for_since.insert(wait->tile.buffer);
      });
    }
    const List<Product> at_start = inside.flying_;
    const Stmt loop = map_blocks(stmt, [&](const Block& body) { return inside.place(body, false); });
    if (inside.flying_ != flying_) return false;
    flying_ = at_start;
    out.push_back(loop);
    return true;
  }

  const GpuCapabilities& gpu_;
  List<Product> flying_;
};

/// In a role, leaves each wgmma in flight until something needs its registers, or releases or changes its tiles.
template <GpuBackend Gpu>
struct DelayWaits {
  static constexpr Contract contract{.name = "delay_waits", .needs = Form::PlannedGemms | Form::HeldFragments};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    function.body = rewrite(function.body, [&](const Stmt& stmt) {
      return Block{stmt.is<Role>() ? map_blocks(stmt, [&](const Block& body) { return WaitPlacer(gpu).place(body); })
                                   : stmt};
    });
    return function;
  }
};

}  // namespace tile::detail
