// Checking a call takes a good part of a launch's time, and most calls differ from the last only in their addresses,
// their scalars and a dynamic extent.
#pragma once

#include <algorithm>
#include <utility>

#include "tile/ir/call_expr.hpp"

namespace tile::detail {

class RememberedCall {
 public:
  /// A specialised function and its fast variant, which must outlive this.
  RememberedCall(const Function& function, const Function& fast)
      : function_(function), ranges_(function.dynamic.size()) {
    for (const Requirement& requirement : function.requirements) add_condition(function, requirement.condition);
    for (const Expr& assumption : fast.assumptions) add_condition(fast, assumption);
    const List<bool> written = written_parameters(function);
    for (const Parameter& parameter : function.parameters) {
      Slot& slot = slots_.emplace_back(Slot{written[slots_.size()]});
      if (!parameter.tensor) continue;
      slot.dense = parameter.tensor->strides.empty();
      can_reshape_ = can_reshape_ && slot.dense;
      for (const Expr& extent : parameter.tensor->shape) {
        const size_t place = place_of(function, extent);
        const bool is_dynamic = place < function.dynamic.size();
        slot.dynamic.push_back(is_dynamic ? static_cast<int64_t>(place) : -1);
        can_reshape_ = can_reshape_ && (is_dynamic ? place < 64 : is_literal(extent));
      }
    }
  }

  void remember(const Arguments& arguments, const Call& checked, bool runs_fast) {
    keywords_.clear();
    for (Keyword keyword : arguments.keywords()) {
      for (const Constant& constant : function_.constants) {
        if (constant.variable->name == keyword.name) keyword.name = constant.variable->name.c_str();
      }
      keywords_.push_back(keyword);
    }
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].argument = arguments.positional()[i];
    call_ = checked;
    runs_fast_ = runs_fast;
    is_set_ = true;
  }

  /// The remembered call, changed into `arguments` if it is beyond doubt that they are valid and for the same variant.
  /// Null otherwise.
  Call* updated(const Arguments& arguments) {
    const std::span<const Argument> given = arguments.positional();
    if (!is_set_ || given.size() != slots_.size() ||
        !std::equal(arguments.keywords().begin(), arguments.keywords().end(), keywords_.begin(), keywords_.end(),
                    same_keyword))
      return nullptr;
    is_set_ = false;  // until all of it has been changed
    changed_ = false;
    in_range_ = true;
    extents_met_ = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      if (!(given[i].tensor ? take_tensor(i, *given[i].tensor) : take_scalar(i, given[i]))) return nullptr;
    }
    if (changed_) {
      const auto holds = [&](const CallExpr& condition) { return condition(call_) != 0; };
      if (!runs_fast_ || !in_range_ || !all_of(conditions_, holds)) return nullptr;
      call_.derived_for = nullptr;
    }
    is_set_ = true;
    return &call_;
  }

 private:
  struct Slot {
    bool written;
    bool dense = false;
    Dims dynamic{};       // per axis, which of the function's dynamic extents it has, or -1
    Argument argument{};  // as it was remembered
    Bits start = 0;
    Bits end = 0;
  };

  struct Range {
    int64_t low = 0;
    int64_t high = dynamic_limit;
  };

  static size_t place_of(const Function& owner, const Expr& value) {
    return static_cast<size_t>(find_item(owner.dynamic, value->variable) - owner.dynamic.begin());
  }

  /// Most only bound a dynamic extent, which is quicker to check as a range.
  void add_condition(const Function& owner, const Expr& condition) {
    const Exprs& args = condition->args;
    if (condition->op == Op::And) {
      for (const Expr& part : args) add_condition(owner, part);
    } else if (condition->op == Op::LessEqual && is_literal(args[0]) &&
               place_of(owner, args[1]) < owner.dynamic.size()) {
      int64_t& low = ranges_[place_of(owner, args[1])].low;
      low = std::max(low, as_integer(args[0]->bits));
    } else if (condition->op == Op::LessEqual && is_literal(args[1]) &&
               place_of(owner, args[0]) < owner.dynamic.size()) {
      int64_t& high = ranges_[place_of(owner, args[0])].high;
      high = std::min(high, as_integer(args[1]->bits));
    } else {
      conditions_.emplace_back(owner, condition);
    }
  }

  void set_value(size_t place, Bits value) { changed_ |= std::exchange(call_.values[place], value) != value; }

  bool take_scalar(size_t parameter, const Argument& given) {
    const Argument& old = slots_[parameter].argument;
    if (old.tensor || given.scalar_type != old.scalar_type) return false;
    if (given.scalar_type != function_.parameters[parameter].scalar->type) return given.scalar == old.scalar;
    set_value(parameter, given.scalar);
    return true;
  }

  /// It must be aligned as before, and apart from the earlier tensors where one is written.
  bool take_tensor(size_t parameter, const View& view) {
    Slot& slot = slots_[parameter];
    if (!slot.argument.tensor) return false;
    const View& old = *slot.argument.tensor;
    slot.start = call_.values[parameter] = reinterpret_cast<Bits>(view.data());
    if (view.dtype() != old.dtype() || view.writable() != old.writable() || view.shape().size() != old.shape().size() ||
        (slot.start == 0 && view.size() > 0) || slot.start % 16 != reinterpret_cast<Bits>(old.data()) % 16 ||
        !(can_reshape_ ? take_shape(slot, view) : same_shape(view, old)))
      return false;
    slot.end = slot.start + to_bits(slot.dense ? bytes_for(view.dtype(), view.size()) : view.span_bytes());
    for (const Slot* other = slots_.begin(); other != &slot; ++other) {
      if (std::max(slot.start, other->start) < std::min(slot.end, other->end) && (slot.written || other->written))
        return false;
    }
    return true;
  }

  bool take_shape(const Slot& slot, const View& view) {
    if (slot.argument.tensor->size() == 0) return false;  // little of that was checked
    int64_t stride = 1;
    for (size_t axis = view.shape().size(); axis-- > 0;) {
      const int64_t extent = view.shape()[axis];
      if (extent == 0 || (extent > 1 && view.strides()[axis] != stride)) return false;
      stride *= extent;
      if (slot.dynamic[axis] < 0) {
        if (extent != slot.argument.tensor->shape()[axis]) return false;
        continue;
      }
      const size_t place = slots_.size() + static_cast<size_t>(slot.dynamic[axis]);
      const Bits bit = Bits{1} << to_bits(slot.dynamic[axis]);
      if ((extents_met_ & bit) != 0 && call_.values[place] != to_bits(extent)) return false;
      const Range& range = ranges_[static_cast<size_t>(slot.dynamic[axis])];
      in_range_ = in_range_ && range.low <= extent && extent <= range.high;
      extents_met_ |= bit;
      set_value(place, to_bits(extent));
    }
    return true;
  }

  static bool same_shape(const View& a, const View& b) {
    bool same = true;
    for (size_t axis = 0; same && axis < a.shape().size(); ++axis)
      same = a.shape()[axis] == b.shape()[axis] && a.strides()[axis] == b.strides()[axis];
    return same;
  }

  static bool same_keyword(const Keyword& a, const Keyword& b) {
    return a.type == b.type && a.bits == b.bits && std::string_view(a.name) == b.name;
  }

  const Function& function_;
  // What the kernel requires and its fast variant assumes.
  List<Range> ranges_;  // per dynamic extent
  List<CallExpr> conditions_;
  List<Slot> slots_;         // per parameter
  bool can_reshape_ = true;  // every tensor is dense, and each extent a literal or a dynamic one alone
  bool is_set_ = false;
  bool runs_fast_ = true;
  SmallVector<Keyword, usual_parameters> keywords_;
  Call call_;
  // While a call is updated.
  bool changed_ = false;
  bool in_range_ = true;
  Bits extents_met_ = 0;
};

}  // namespace tile::detail
