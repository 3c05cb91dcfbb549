// The part of the Recorder that makes values, regions and views, and keeps what their handles stand for.
#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "tile/lang/recorder.hpp"
#include "tile/lang/trace/resolver.hpp"
#include "tile/lang/trace/view_table.hpp"
#include "tile/support/list.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

class ValueTracer : public Recorder {
 public:
  ExprRef literal(DType type, Bits bits) override { return keep(detail::literal(held_as(type), bits)); }
  ExprRef constant(const char* name, DType type, DType declared, const Bits* fallback) override {
    const Expr symbol =
        trace_.symbol(name, type, false, fallback != nullptr ? detail::literal(type, *fallback) : Expr());
    trace_.bound_by_type(symbol, declared);
    return keep(symbol);
  }
  ExprRef dynamic(const char* name) override { return keep(trace_.symbol(name, index_type, true, {})); }
  ExprRef sm_count() override { return keep(trace_.sm_count()); }
  ExprRef cast(DType type, ExprRef value) override { return get(value)->type == type ? value : keep(get(value, type)); }
  ExprRef apply(Op op, DType type, ExprRefs operands) override {
    Exprs args;
    for (const ExprRef operand : operands) {
      args.push_back(op == Op::BitCast ? get(operand)
                                       : get(operand, op == Op::Select && args.empty() ? DType::Bool : held_as(type)));
    }
    return keep(make_op(op, is_comparison(op) ? DType::Bool : held_as(type), std::move(args)));
  }

  RegionRef tensor(DType type, ExprRefs shape, ExprRefs strides, Provision provision) override {
    BufferNode node = described(next_parameter(), type, Scope::Global, indices(shape), location_);
    node.strides = indices(strides);
    return keep(whole(trace_.tensor(std::move(node), provision)));
  }
  ExprRef scalar(DType type) override {
    const Expr symbol = trace_.scalar(next_parameter(), held_as(type));
    trace_.bound_by_type(symbol, type);
    return keep(symbol);
  }
  void finish_signature() override { trace_.finish_signature(); }

  RegionRef allocate(const char* name, DType type, Scope scope, ExprRefs shape, bool reducer,
                     SourceLocation where) override {
    BufferNode node = described(name, type, scope, indices(shape), where);
    node.reducer = reducer;
    return keep(whole(trace_.allocate(std::move(node))));
  }
  RegionRef declare_var(DType type, ExprRef initial, SourceLocation where) override {
    const Expr value = trace_.evaluate_once(get(initial, type), where);
    const Buffer var = trace_.allocate(described("var", type, Scope::Local, {}, where));
    trace_.emit({Store{{var}, value}, where});
    return keep(whole(var));
  }
  RegionRef restricted(RegionRef region, std::initializer_list<AxisPart> parts) override {
    Region part = get(region);
    const List<size_t> axes = axes_of(region);
    for (size_t i = 0; i < parts.size(); ++i) {
      const AxisPart& given = parts.begin()[i];
      if (given.first.trace == 0) continue;
      part.indices[axes[i]] = part.indices[axes[i]] + get(given.first);
      part.extents[axes[i]] = get(given.length);
    }
    if (axes.size() < part.indices.size()) corner_axes_[regions_.size()] = axes;
    size_t own_axis = 0;
    for (const AxisPart& given : parts) {
      if (given.gathered.trace != 0) part = gathered(part, own_axis, get(given.gathered));
      own_axis += given.first.trace == 0 || given.length.trace != 0 ? 1 : 0;
    }
    return keep(std::move(part));
  }
  RegionRef window(RegionRef tensor, size_t own_axis, ExprRef first, ExprRef count, SourceLocation where) override {
    Region part = get(tensor);
    const size_t axis = axes_of(tensor)[own_axis];
    part.lower.resize(part.indices.size());
    part.upper.resize(part.indices.size());
    const Expr begin = part.indices[axis] = part.indices[axis] + trace_.evaluate_once(get(first), where);
    const Expr end = begin + (part.extents[axis] = trace_.evaluate_once(get(count), where));
    const bool nested = part.lower[axis].defined();
    part.lower[axis] = nested ? maximum(part.lower[axis], begin) : begin;
    part.upper[axis] = nested ? minimum(part.upper[axis], end) : end;
    return keep(std::move(part));
  }

  RegionRef reshaped(RegionRef region, ExprRefs extents, SourceLocation where) override {
    const Region source = operand(region, where);
    const Exprs from = shape_of(source);
    const Exprs shape = indices(extents);
    const auto count = [](const Exprs& all) {
      return std::accumulate(all.begin(), all.end(), Expr(1), [](const Expr& a, const Expr& b) { return a * b; });
    };
    trace_.require(
        equal(count(from), count(shape)), where,
        formatted("the extents disagree: a reshape of `{}` must keep the number of its elements", source.buffer->name));
    return keep(views_.add(source, declared_type(*source.buffer), shape, [=](const Exprs& at) {
      Expr rest = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) rest = rest * shape[axis] + at[axis];
      Exprs coordinate(from.size());
      for (size_t axis = from.size(); axis-- > 1; rest = floor_div(rest, maximum(from[axis], 1)))
        coordinate[axis] = floor_mod(rest, maximum(from[axis], 1));
      coordinate[0] = rest;
      return element_if(is_within(at, shape), source, coordinate);
    }));
  }
  RegionRef reinterpreted(RegionRef region, DType type, SourceLocation where) override {
    const Region source = operand(region, where);
    Exprs shape = shape_of(source);
    const Expr bits = shape.back() * bits_of(declared_type(*source.buffer));
    if (bits_of(type) > bits_of(declared_type(*source.buffer))) {
      trace_.require(equal(floor_mod(bits, bits_of(type)), 0), where,
                     formatted("the rows of `{}` are not a whole number of {} elements. Slice them",
                               source.buffer->name, name_of(type)));
    }
    shape.back() = floor_div(bits, bits_of(type));
    return keep(views_.add(source, type, shape, [=](const Exprs& at) { return element_within(source, at); }));
  }
  RegionRef tensor_at(DType type, ExprRef address, ExprRefs extents, SourceLocation where) override {
    const Expr start = trace_.evaluate_once(get(address), where);
    Exprs shape = indices(extents);
    for (Expr& extent : shape) extent = trace_.evaluate_once(extent, where);
    trace_.emit(
        {Assume{equal(floor_mod(start, bytes_of(type)), 0), "this address is not a multiple of the element's size"},
         where});
    const Expr is_near_null = both(less(0, start), less(start, lowest_address));
    trace_.emit({Assume{negation(both(is_near_null, is_within(Exprs(shape.size(), 0), shape))),
                        "this address is below 4096 and not 0, as that of a null pointer with an offset is"},
                 where});
    const Region space = whole(trace_.address_space(type, where));
    return keep(views_.add(space, type, shape, [=](const Exprs& at) {
      Expr offset = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + at[axis];
      return element_if(both(less_equal(lowest_address, start), is_within(at, shape)), space,
                        {0, floor_div(start - lowest_address, bytes_of(type)) + offset});
    }));
  }
  RegionRef transposed(RegionRef region) override {
    const Region source = get(region);
    const Exprs shape = shape_of(source);
    return keep(views_.add(source, declared_type(*source.buffer), {shape[1], shape[0]}, [=](const Exprs& at) {
      return element_of(source, {at[1], at[0]});
    }));
  }
  RegionRef patches(RegionRef images, ExprRefs filter, SourceLocation where) override {
    const Region source = operand(images, where);
    const Exprs shape = shape_of(source);
    const Exprs given = indices(filter);
    const Expr& stride = given[2];
    const Expr& padding = given[3];
    const Expr& dilation = given[4];
    trace_.require(
        both(less(0, minimum(minimum(given[0], given[1]), minimum(stride, dilation))), less_equal(0, padding)), where,
        "im2col needs a positive filter size, stride and dilation, and a padding that is not negative");
    const auto outputs = [&](size_t axis) {
      return maximum(floor_div(shape[axis + 1] + 2 * padding - dilation * (given[axis] - 1) - 1, stride) + 1, 0);
    };
    const Expr pixels = outputs(0) * outputs(1);
    const Expr width = maximum(outputs(1), 1);
    const Expr channels = maximum(shape[3], 1);
    return keep(views_.add(source, declared_type(*source.buffer), {shape[0] * pixels, given[0] * given[1] * shape[3]},
                           [=](const Exprs& at) {
                             const Expr pixel = floor_mod(at[0], maximum(pixels, 1));
                             const Expr tap = floor_div(at[1], channels);
                             const Exprs place{
                                 floor_div(at[0], maximum(pixels, 1)),
                                 floor_div(pixel, width) * stride - padding + floor_div(tap, given[1]) * dilation,
                                 floor_mod(pixel, width) * stride - padding + floor_mod(tap, given[1]) * dilation,
                                 floor_mod(at[1], channels)};
                             // No test is on the channel, so that a vector of them needs only one.
                             Expr inside = both(is_within({tap}, {given[0] * given[1]}), less(0, pixels));
                             if (!is_whole(source)) inside = both(inside, is_within(place, shape));
                             return element_if(inside, source, place);
                           }));
  }
  RegionRef unpacked(RegionRef words, ExprRefs extents) override {
    const Region source = get(words);
    const Expr lines = source.extents[2];
    const Expr group = source.extents[3];
    const Region matrix = views_.add(source, source.buffer->type, indices(extents), [=](const Exprs& at) {
      return element_of(
          source, {floor_div(at[0], lines), floor_div(at[1], group), floor_mod(at[0], lines), floor_mod(at[1], group)});
    });
    views_.mark_padded(matrix.buffer);
    return keep(matrix);
  }
  Extents extents_of(RegionRef region) override { return keep_all(shape_of(get(region))); }

  ExprRef load(RegionRef point, SourceLocation where) override { return keep(views_.read(element(point)), where); }
  void store(RegionRef point, ExprRef value, SourceLocation where) override {
    emit_store(element(point), get(value), where);
  }
  void update(Op op, RegionRef point, ExprRef operand, bool is_host_double, SourceLocation where) override {
    const DType own = get(point).buffer->type;
    // ++ and -- cannot take a location.
    if (where.file == nullptr) where = trace_.last_location();
    const bool keeps_type = (is_host_double && is_float(own)) || op == Op::ShiftLeft || op == Op::ShiftRight;
    const DType type = keeps_type ? promoted(own) : common_type(own, get(operand)->type);
    if (is_float(type) && needs_integers(op)) fail(where, "this operation needs integers. Convert with cast");
    store(point, apply(op, type, {load(point, where), operand}), where);
  }

 protected:
  ValueTracer(const std::string& name, std::vector<std::string> parameter_names, SourceLocation where)
      : trace_(name, where), parameter_names_(std::move(parameter_names)), location_(where) {
    static uint32_t traces = 0;
    id_ = __atomic_add_fetch(&traces, 1, __ATOMIC_RELAXED);
  }
  ~ValueTracer() = default;

  Trace& trace() { return trace_; }
  const ViewTable& views() const { return views_; }

  ExprRef keep(const Expr& value, SourceLocation where = {}) {
    exprs_.push_back(trace_.stamp(value, where));
    return {id_, static_cast<uint32_t>(exprs_.size() - 1)};
  }
  RegionRef keep(Region region) {
    regions_.push_back(std::move(region));
    return {id_, static_cast<uint32_t>(regions_.size() - 1)};
  }
  Extents keep_all(const Exprs& values) {
    Extents kept;
    for (const Expr& value : values) kept.items[kept.count++] = keep(value);
    return kept;
  }
  Expr get(ExprRef value) const {
    if (value.trace == 0) return {};
    check_own(value.trace);
    return exprs_[value.index];
  }
  Expr get(ExprRef value, DType type) const {
    return type != held_as(type) ? wrapped_to_nibble(held_as(type), get(value)) : cast_to(type, get(value));
  }
  const Region& get(RegionRef region) const {
    check_own(region.trace);
    return regions_[region.index];
  }
  Exprs indices(ExprRefs values) const {
    Exprs all;
    for (const ExprRef value : values) all.push_back(get(value, index_type));
    return all;
  }
  /// The buffer's axes that a region spans, or that an element was indexed by.
  List<size_t> axes_of(RegionRef handle) const {
    const Region& region = get(handle);
    const bool is_point = shape_of(region).empty();
    if (is_point && corner_axes_.contains(handle.index)) return corner_axes_.at(handle.index);
    List<size_t> axes;
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (is_point || region.extents[axis].defined()) axes.push_back(axis);
    }
    return axes;
  }
  /// The extents of a tile of `shape` from the element `point`, along the axes that it was indexed by.
  Exprs extents_from(RegionRef point, Exprs shape) const {
    const List<size_t> axes = axes_of(point);
    Exprs extents(get(point).indices.size());
    for (size_t i = 0; i < shape.size(); ++i) extents[axes[i]] = shape[i];
    return extents;
  }
  Access element(RegionRef point) const { return element_of(get(point), {}); }

  /// A region's place is fixed before its operation starts, even if the operation overwrites what it was read from.
  Region operand(RegionRef handle, SourceLocation where) {
    Region region = get(handle);
    for (Expr& index : region.indices) index = trace_.evaluate_once(index, where);
    for (Expr& extent : region.extents) extent = trace_.evaluate_once(extent, where);
    return region;
  }

  void emit_store(Access target, Expr value, SourceLocation where) {
    value = cast_to(target.buffer->type, value);
    if (declared_type(*target.buffer) != declared_type(*views_.root_of(target.buffer))) {
      value = trace_.evaluate_once(value, where);
      for (Expr& index : target.indices) index = trace_.evaluate_once(index, where);
    }
    Block stores;
    views_.write(target, value, where, stores);
    for (const Stmt& one : stores) trace_.emit(one);
  }

 private:
  static BufferNode described(std::string name, DType type, Scope scope, Exprs shape, SourceLocation where) {
    BufferNode node{std::move(name), held_as(type), scope, std::move(shape), {}, where};
    node.nibbles = is_nibble(type);
    return node;
  }

  Region gathered(const Region& source, size_t axis, const Region& ids) {
    Exprs shape = shape_of(source);
    shape[axis] = shape_of(ids)[0];
    const auto locate = [=, this](Exprs at) {
      at[axis] = cast_to(index_type, views_.read(element_of(ids, {at[axis]})));
      return element_of(source, at);
    };
    return views_.add(source, declared_type(*source.buffer), shape, locate, ids.buffer);
  }

  void check_own(uint32_t trace) const {
    if (trace != id_) fail(location_, "this kernel uses a value or tile from another kernel. Make it in this one");
  }
  const std::string& next_parameter() { return parameter_names_[parameters_made_++]; }

  Trace trace_;
  ViewTable views_;
  std::vector<std::string> parameter_names_;
  size_t parameters_made_ = 0;
  SourceLocation location_;
  uint32_t id_ = 0;
  Exprs exprs_;
  List<Region> regions_;
  Map<size_t, List<size_t>> corner_axes_;  // of the regions that index a part of a buffer
};

}  // namespace tile::detail
