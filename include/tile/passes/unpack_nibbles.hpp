// Lowers 4-bit elements to the bytes that hold them.
#pragma once

#include "tile/arith/context.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Tensors of 4-bit elements become tensors of bytes, and so do shared tiles that are only ever copied from them. Other
/// tiles keep an element in a byte, and wrap what is stored.
class NibbleUnpacker {
 public:
  explicit NibbleUnpacker(Function& function) : function_(function), analyzer_(analyzer_for(function)) {}

  void run() {
    for (Parameter& parameter : function_.parameters) {
      if (parameter.tensor && parameter.tensor->nibbles) parameter.tensor = pack(parameter.tensor);
    }
    if (!choose_packed_tiles() && packed_.empty()) return;
    const Block loops = expand_operations(
        rewrite(function_.body, [&](const Stmt& stmt) { return by_bytes(stmt); }), [&](const Stmt& stmt) {
          bool by_element = false;
          for_own_accesses(stmt, [&](const Access& access, Use use) {
            by_element |= packed_.contains(access.buffer) || (is_widened(access.buffer) && is_write(use));
          });
          return by_element;
        });
    const Block stores =
        rewrite(map_exprs(loops, [&](const Expr& value) { return unpacked(value); }),
                [&](const Stmt& stmt) { return stmt.is<Store>() ? lower(*stmt.as<Store>()) : Block{stmt}; });
    // What still names a packed buffer names all of it.
    function_.body = replace_buffers(
        map_accesses(stores,
                     [&](const Access& access) {
                       return packed_.contains(access.buffer) ? origin(packed_.at(access.buffer)) : access;
                     }),
        packed_);
  }

 private:
  bool is_widened(const Buffer& buffer) const {
    return buffer->nibbles && is_integer(buffer->type) && !packed_.contains(buffer) && !bytes_.contains(buffer);
  }

  /// The bytes keep the buffer's axes where every row starts at one, and are flat otherwise.
  const Buffer& pack(const Buffer& buffer) {
    BufferNode node = *buffer;
    node.type = DType::UInt8;
    const Exprs strides = strides_of(buffer);
    const auto is_even = [&](const Expr& value) { return analyzer_.is_multiple(value, 2); };
    if (!strides.empty() && is_even(node.shape.back()) && is_literal(strides.back(), 1) &&
        std::all_of(strides.begin(), strides.end() - 1, is_even)) {
      node.shape.back() = half_of(node.shape.back());
      for (size_t axis = 0; axis + 1 < node.strides.size(); ++axis) node.strides[axis] = half_of(node.strides[axis]);
    } else {
      Access last{buffer};
      for (const Expr& extent : buffer->shape) last.indices.push_back(extent - 1);
      node.shape = {analyzer_.simplify(maximum(floor_div(offset_of(last), 2) + 1, 0))};
      node.strides.clear();
      flat_.insert(buffer);
      if (strides.size() > 1) {
        function_.report.push_back(
            {function_.location, formatted("rows of `{}` may start inside a byte, so it moves by single elements. If "
                                           "their length is even, say so with require",
                                           buffer->name)});
      }
    }
    const Buffer& bytes = packed_[buffer] = make_buffer(std::move(node));
    bytes_.insert(bytes);
    return bytes;
  }
  Expr half_of(const Expr& value) { return analyzer_.simplify(floor_div(value, 2)); }

  bool is_whole_bytes(const Region& region) {
    const bool windowed_rows = !region.lower.empty() && region.lower.back().defined();
    return !flat_.contains(region.buffer) && region.extents.back().defined() && !windowed_rows &&
           analyzer_.is_multiple(region.indices.back(), 2) && analyzer_.is_multiple(region.extents.back(), 2);
  }
  bool copies_bytes(const Copy& copy) {
    return packed_.contains(copy.source.buffer) &&
           declared_type(*copy.source.buffer) == declared_type(*copy.target.buffer) && !copy.pad.defined() &&
           is_whole_bytes(copy.source) && is_whole_bytes(copy.target);
  }

  /// Gives whether any tile has 4-bit elements.
  bool choose_packed_tiles() {
    List<Buffer> candidates;
    BufferSet by_element;
    bool any = false;
    walk(function_.body, [&](const Stmt& stmt) {
      if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tile->buffer->nibbles) {
        any = true;
        if (tile->buffer->scope == Scope::Shared && !tile->shared && integer_of(tile->buffer->shape.back()) % 2 == 0)
          candidates.push_back(tile->buffer);
      }
      if (stmt.is<Copy>() && copies_bytes(*stmt.as<Copy>())) return;
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        if (is_write(use)) by_element.insert(access.buffer);
      });
    });
    for (const Buffer& tile : candidates) {
      if (!by_element.contains(tile)) pack(tile);
    }
    return any;
  }

  Region bytes_of_region(Region region) {
    region.buffer = packed_.at(region.buffer);
    region.indices.back() = half_of(region.indices.back());
    region.extents.back() = half_of(region.extents.back());
    return region;
  }

  Block by_bytes(const Stmt& stmt) {
    if (const auto* gemm = stmt.as<Gemm>())
      return gemm->on_copies_where([&](const Region& operand) { return packed_.contains(operand.buffer); });
    const auto* copy = stmt.as<Copy>();
    if (copy == nullptr || !packed_.contains(copy->target.buffer) || !is_whole_bytes(copy->target)) return {stmt};
    const Region bytes = bytes_of_region(copy->target);
    if (copies_bytes(*copy)) return {Copy{bytes_of_region(copy->source), bytes, {}, copy->eviction}};
    if (copy->pad.defined() || may_share_memory(copy->source.buffer, copy->target.buffer)) return {stmt};
    return {make_parallel(shape_of(bytes), [&](const Exprs& at) -> Block {
      const auto nibble = [&](int64_t which) {
        Exprs from = at;
        from.back() = from.back() * 2 + which;
        return placed(cast_to(copy->target.buffer->type, load(element_of(copy->source, from))), word(4 * which));
      };
      return {Store{element_of(bytes, at), cast_to(DType::UInt8, binary(Op::BitOr, nibble(0), nibble(1)))}};
    })};
  }

  static Expr word(int64_t value) { return literal(DType::Int32, to_bits(value)); }
  static Expr placed(const Expr& value, const Expr& shift) {
    const Expr bits = is_float(value->type) ? make_op(Op::BitCast, DType::UInt8, {value}) : value;
    return binary(Op::ShiftLeft, binary(Op::BitAnd, cast_to(DType::Int32, bits), word(15)), shift);
  }

  /// The byte that holds an element, and the bit at which it starts.
  std::pair<Access, Expr> locate(const Access& element) const {
    const bool flat = flat_.contains(element.buffer);
    Access byte{packed_.at(element.buffer), flat ? Exprs{offset_of(element)} : element.indices};
    const Expr position = byte.indices.back();
    byte.indices.back() = flat ? choose(is_inside(element), floor_div(position, 2), -1) : floor_div(position, 2);
    return {byte, cast_to(DType::Int32, floor_mod(position, 2) * 4)};
  }

  Expr unpacked(const Expr& value) const {
    if (!value->reads_memory) return value;
    Expr result = map_args(value, [&](const Expr& arg) { return unpacked(arg); });
    if (!packed_.contains(value->buffer)) return result;
    const auto [byte, shift] = locate({value->buffer, result->args});
    return wrapped_to_nibble(value->type, binary(Op::ShiftRight, cast_to(DType::Int32, load(byte)), shift));
  }

  /// Another thread may be writing the byte's other half, so one element of a tensor changes by atomics.
  Block lower(const Store& store) const {
    if (is_widened(store.target.buffer))
      return {Store{store.target, wrapped_to_nibble(store.value->type, store.value)}};
    if (!packed_.contains(store.target.buffer)) return {store};
    Block block;
    const auto named = [&](const Expr& value) -> Expr {
      return block.emplace_back(Let{make_variable("t", value->type), value}).as<Let>()->variable;
    };
    const Expr value = named(store.value);
    Access element = store.target;
    for (Expr& index : element.indices) index = index->reads_memory ? named(index) : index;
    const auto [byte, shift] = locate(element);
    append(block, {Atomic{Op::BitAnd, byte, cast_to(DType::UInt8, binary(Op::ShiftRight, word(0xf0), shift))},
                   Atomic{Op::BitOr, byte, cast_to(DType::UInt8, placed(value, shift))}});
    return block;
  }

  Function& function_;
  Analyzer analyzer_;
  BufferMap packed_;
  BufferSet bytes_;
  BufferSet flat_;
};

/// After this, no access is to half a byte.
///
///   A: uint4[n];  x = A[i]     becomes     A: uint8[n / 2];  x = (A[i / 2] >> (i % 2 * 4)) & 15
struct UnpackNibbles {
  static constexpr Contract contract{.name = "unpack_nibbles", .needs = Form::Specialized, .gives = Form::Bytes};

  static Function run(Function function) {
    NibbleUnpacker(function).run();
    return function;
  }
};

}  // namespace tile::detail
