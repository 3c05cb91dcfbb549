// Checking a call takes a good part of a launch's time, and most calls differ from the last only in their addresses.
#pragma once

#include "tile/ir/binding.hpp"

namespace tile::detail {

class RememberedCall {
 public:
  /// `function` must outlive this.
  void remember(const Function& function, const Arguments& arguments, const Call& checked) {
    positional_.clear();
    keywords_.clear();
    for (const Argument& argument : arguments.positional()) positional_.push_back(argument);
    for (Keyword keyword : arguments.keywords()) {
      for (const Constant& constant : function.constants) {
        if (constant.variable->name == keyword.name) keyword.name = constant.variable->name.c_str();
      }
      keywords_.push_back(keyword);
    }
    spans_.clear();
    for (const Argument& argument : arguments.positional())
      spans_.push_back(argument.tensor ? to_bits(argument.tensor->span_bytes()) : 0);
    call_ = checked;
    is_set_ = true;
  }

  /// The remembered call with the addresses of `arguments`, if they differ in nothing else, and those are beyond doubt:
  /// aligned as before, and apart where one is written. Null otherwise.
  Call* readdressed(const Arguments& arguments, const List<bool>& written) {
    const std::span<const Argument> given = arguments.positional();
    if (!is_set_ || !std::equal(given.begin(), given.end(), positional_.begin(), positional_.end(), same_but_address) ||
        !std::equal(arguments.keywords().begin(), arguments.keywords().end(), keywords_.begin(), keywords_.end(),
                    same_keyword))
      return nullptr;
    Bits* const starts = call_.values.data();
    const Bits* const spans = spans_.data();
    for (size_t a = 0; a < given.size(); ++a) {
      if (!given[a].tensor) continue;
      starts[a] = reinterpret_cast<Bits>(given[a].tensor->data());
      for (size_t b = 0; b < a; ++b) {
        if (std::max(starts[a], starts[b]) < std::min(starts[a] + spans[a], starts[b] + spans[b]) &&
            (written[a] || written[b]))
          return nullptr;
      }
    }
    return &call_;
  }

 private:
  static bool same_but_address(const Argument& a, const Argument& b) {
    if (!a.tensor || !b.tensor) return !a.tensor && !b.tensor && a.scalar_type == b.scalar_type && a.scalar == b.scalar;
    const View& x = *a.tensor;
    const View& y = *b.tensor;
    bool same = x.dtype() == y.dtype() && x.writable() == y.writable() && x.shape().size() == y.shape().size() &&
                (x.data() == nullptr) == (y.data() == nullptr) &&
                reinterpret_cast<Bits>(x.data()) % 16 == reinterpret_cast<Bits>(y.data()) % 16;
    for (size_t axis = 0; same && axis < x.shape().size(); ++axis)
      same = x.shape()[axis] == y.shape()[axis] && x.strides()[axis] == y.strides()[axis];
    return same;
  }

  static bool same_keyword(const Keyword& a, const Keyword& b) {
    return a.type == b.type && a.bits == b.bits && std::string_view(a.name) == b.name;
  }

  bool is_set_ = false;
  SmallVector<Argument, usual_parameters> positional_;
  SmallVector<Keyword, usual_parameters> keywords_;
  CallValues spans_;  // per parameter, in bytes
  Call call_;
};

}  // namespace tile::detail
