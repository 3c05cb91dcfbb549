// Views while a kernel is traced. Each is a buffer that never reaches the IR: its accesses become its source's.
#pragma once

#include <functional>
#include "tile/ops/copy.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

class ViewTable {
 public:
  /// From a view's coordinate to its source's element, or to the first that holds some of its bits.
  using Locate = std::function<Access(const Exprs&)>;

  bool is_view(const Buffer& buffer) const { return views_.contains(buffer); }

  /// `also_reads` is a tile that decides where the elements are.
  Region add(const Region& source, DType type, Exprs shape, Locate locate, const Buffer& also_reads = nullptr) {
    BufferNode node{source.buffer->name, held_as(type), source.buffer->scope, std::move(shape)};
    node.nibbles = is_nibble(type);
    const Buffer buffer = make_buffer(std::move(node));
    views_[buffer] = {source.buffer, also_reads, std::move(locate)};
    return whole(buffer);
  }

  /// The view's source goes on past its edges, with zeros. So only a plain read may ignore those edges.
  void mark_padded(const Buffer& view) { views_.at(view).is_padded = true; }

  /// Whether writing `root` could change what `buffer` reads, or where it lies.
  bool depends_on(const Buffer& buffer, const Buffer& root) const {
    return may_share_memory(root_of(buffer), root) || is_indexed_by(buffer, root);
  }
  bool is_indexed_by(const Buffer& buffer, const Buffer& root) const {
    if (!is_view(buffer)) return false;
    const Entry& entry = views_.at(buffer);
    return (entry.indices && depends_on(entry.indices, root)) || is_indexed_by(entry.source, root);
  }

  const Buffer& root_of(const Buffer& buffer) const {
    return is_view(buffer) ? root_of(views_.at(buffer).source) : buffer;
  }
  /// Whether every view between this one and its root has the root's elements.
  bool keeps_type(const Buffer& buffer) const {
    if (!is_view(buffer)) return true;
    const Buffer& source = views_.at(buffer).source;
    return declared_type(*source) == declared_type(*buffer) && keeps_type(source);
  }

  /// The element of a real buffer that `access` is, or starts at.
  Access origin_of(const Access& access) const {
    return is_view(access.buffer) ? origin_of(within_edges(access)) : access;
  }

  Expr read(const Access& access) const {
    if (!is_view(access.buffer)) return load(access);
    const Access first = source_of(access);
    const DType own = declared_type(*access.buffer);
    const DType base = declared_type(*first.buffer);
    if (own == base) return read(first);
    if (bits_of(own) <= bits_of(base)) {
      const Expr part = floor_mod(access.indices.back(), bits_of(base) / bits_of(own));
      const Expr word = bits_in(word_for(base), base, read(first));
      return from_word(own, bits_of(own) == bits_of(base)
                                ? word
                                : binary(Op::ShiftRight, word, cast_to(word->type, part * bits_of(own))));
    }
    Expr word = bits_in(word_for(own), base, read(first));
    for (int64_t part = 1; part < bits_of(own) / bits_of(base); ++part) {
      const Expr more = bits_in(word->type, base, read(source_of(access, part)));
      word = binary(Op::BitOr, word, binary(Op::ShiftLeft, more, literal(word->type, to_bits(part * bits_of(base)))));
    }
    return from_word(own, word);
  }

  /// `value` must read no memory, since it may go into several stores.
  void write(const Access& access, const Expr& value, SourceLocation where, Block& stores) const {
    if (!is_view(access.buffer)) {
      stores.emplace_back(Store{access, value}, where);
      return;
    }
    const DType own = declared_type(*access.buffer);
    const DType base = declared_type(*views_.at(access.buffer).source);
    if (own == base) return write(within_edges(access), value, where, stores);
    if (bits_of(own) < bits_of(base)) {
      fail(where,
           "this writes a view with narrower elements than `{}` has. Declare it with the narrower type, and view that "
           "as the wider",
           access.buffer->name);
    }
    const Expr word = bits_in(word_for(own), own, value);
    for (int64_t part = 0; part < bits_of(own) / bits_of(base); ++part) {
      const Expr shifted_word = binary(Op::ShiftRight, word, literal(word->type, to_bits(part * bits_of(base))));
      write(source_of(access, part), from_word(base, part == 0 ? word : shifted_word), where, stores);
    }
  }

 private:
  struct Entry {
    Buffer source;
    Buffer indices;
    Locate locate;
    bool is_padded = false;
  };

  static DType word_for(DType type) { return bits_of(type) > 32 ? DType::UInt64 : DType::UInt32; }
  static DType unsigned_like(DType type) { return integer_type(false, bytes_of(type)); }

  /// The bits of a value of `type`, as the low ones of a `word`.
  static Expr bits_in(DType word, DType type, const Expr& value) {
    const DType plain = unsigned_like(type);
    const Expr bits = cast_to(word, is_float(type) ? make_op(Op::BitCast, plain, {value}) : cast_to(plain, value));
    return is_nibble(type) ? binary(Op::BitAnd, bits, literal(word, 15)) : bits;
  }
  static Expr from_word(DType type, const Expr& word) {
    if (is_nibble(type)) return wrapped_to_nibble(held_as(type), word);
    return is_float(type) ? make_op(Op::BitCast, type, {cast_to(unsigned_like(type), word)}) : cast_to(type, word);
  }

  /// The source's element that holds the `part`-th piece of this one, or of which it is a piece.
  Access source_of(const Access& access, int64_t part = 0) const {
    Exprs at = access.indices;
    const int64_t own = bits_of(declared_type(*access.buffer));
    const int64_t base = bits_of(declared_type(*views_.at(access.buffer).source));
    at.back() = own >= base ? at.back() * (own / base) + part : floor_div(at.back(), base / own);
    return views_.at(access.buffer).locate(at);
  }

  Access within_edges(const Access& access) const {
    Access element = source_of(access);
    if (views_.at(access.buffer).is_padded) element.indices[0] = choose(is_inside(access), element.indices[0], -1);
    return element;
  }

  Map<Buffer, Entry> views_;
};

/// The element at `coordinate` of `region` if `inside` holds, and otherwise one outside its buffer.
inline Access element_if(const Expr& inside, const Region& region, const Exprs& coordinate) {
  Access element = element_of(region, coordinate);
  element.indices[0] = choose(inside, element.indices[0], -1);
  return element;
}

/// Whether `coordinate` is within `shape`.
inline Expr is_within(const Exprs& coordinate, const Exprs& shape) {
  Expr inside = truth(true);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    inside = both(both(inside, less_equal(0, coordinate[axis])), less(coordinate[axis], shape[axis]));
  return inside;
}

/// Like element_of, where nothing but the region's own extents keeps `coordinate` inside it.
inline Access element_within(const Region& region, const Exprs& coordinate) {
  return is_whole(region) ? element_of(region, coordinate)
                          : element_if(is_within(coordinate, shape_of(region)), region, coordinate);
}

}  // namespace tile::detail
