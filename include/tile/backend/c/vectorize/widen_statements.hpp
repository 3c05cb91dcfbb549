// The vector form of statements. Branches that differ between lanes become masks.
#pragma once

#include "tile/backend/c/vectorize/widen_values.hpp"

namespace tile::detail::cpu {

/// Rewrites the statements of one iteration of a Parallel loop as those of `lanes` neighbouring iterations.
class StatementWidener final : public ValueWidener {
 public:
  /// `carried` gives the vector for each mutable scalar that lives across the iterations.
  StatementWidener(Analyzer& known, const Block& body, const Variable& lane_number, int count, const BufferMap& carried)
      : ValueWidener(known, lane_number, count, effects_of(body).written), body_(body), read_(effects_of(body).read) {
    registers = carried;
  }

  /// The code for the lanes where `counts` holds, of which there must be one. Nothing if a statement has no vector
  /// form.
  Optional<Block> result(const Expr& counts) {
    const Analyzer::Scope scope(analyzer);
    analyzer.bind_range(lane, lanes);
    if (!analyzer.proves(counts)) mask = add_let(out, "active", vector_of(analyzer.simplify(counts)));
    emit(body_);
    return obstacle_ == nullptr ? Optional(std::move(out)) : std::nullopt;
  }

  /// Why there was no result.
  const char* obstacle() const { return obstacle_; }

 private:
  void emit(const Block& block) {
    for (const Stmt& original : block) {
      const size_t first = out.size();
      emit(map_own_exprs(original, [&](const Expr& value) { return analyzer.simplify(value); }));
      if (obstacle_ != nullptr) return;
      for (size_t made = first; made < out.size(); ++made) out[made] = located({out[made]}, original.location())[0];
    }
  }

  void emit(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) {
      if (is_uniform(let->value)) return out.push_back(stmt);
      vectors[let->variable] = add_let(out, let->variable->name, vector_of(let->value));
    } else if (const auto* store = stmt.as<Store>()) {
      emit_store(*store);
    } else if (const auto* branch = stmt.as<Branch>()) {
      emit_branch(*branch);
    } else if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tile->buffer->shape.empty()) {
      written.insert(tile->buffer);
      registers[tile->buffer] = add_register(out, tile->buffer->name, tile->buffer->type, lanes).buffer;
    } else if (const auto* loop = stmt.as<For>(); loop != nullptr && is_uniform(loop->extent)) {
      const Analyzer::Scope scope(analyzer);
      analyzer.bind_range(loop->variable, loop->extent);
      out.emplace_back(For{loop->variable, loop->extent, nested(mask, [&] { emit(loop->body); }), loop->kind});
    } else if (const auto* prefetch = stmt.as<Prefetch>()) {
      // The first lane's line serves them all, unless they lie far apart.
      const Expr& index = prefetch->element.indices[0];
      const Expr first = analyzer.simplify(substitute(index, {{lane, 0}}));
      if (is_uniform(first) && uses(index, lane) && std::abs(step_of(index, lane).value_or(1)) <= 4)
        out.emplace_back(Prefetch{{prefetch->element.buffer, {first}}, prefetch->is_urgent});
    } else {
      obstacle_ = stmt.keyword();
    }
  }

  void emit_store(const Store& store) {
    const Buffer& buffer = store.target.buffer;
    if (registers.contains(buffer)) {
      const Access target{registers.at(buffer)};
      const Expr value = vector_of(store.value);
      out.emplace_back(Store{target, mask.defined() ? choose(mask, value, load(target)) : value});
    } else if (const Optional<Access> start = store.target.indices.empty() ? std::nullopt : contiguous(store.target)) {
      const Expr value = vector_of(store.value);
      out.push_back(mask.defined() ? Stmt(MaskedStore{*start, value, mask}) : Stmt(Store{*start, value}));
    } else if (store.target.indices.empty() || overlaps(read_, buffer)) {
      // Several lanes may update one element, as folds and the halves of a byte do.
      obstacle_ = "scattered update";
    } else {
      for_each_lane({store.target, spilled(vector_of(store.value))});
    }
  }

  void emit_branch(const Branch& branch) {
    if (is_uniform(branch.condition)) {
      Block then = nested(mask, [&] { emit(branch.then); });
      out.emplace_back(Branch{branch.condition, std::move(then), nested(mask, [&] { emit(branch.otherwise); })});
      return;
    }
    const Expr holds = add_let(out, "holds", vector_of(branch.condition));
    where(holds, [&] { emit(branch.then); });
    if (!branch.otherwise.empty()) where(negation(holds), [&] { emit(branch.otherwise); });
  }

  Block body_;
  BufferSet read_;
  const char* obstacle_ = nullptr;
};

}  // namespace tile::detail::cpu
