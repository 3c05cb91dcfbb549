// The language's own tracer, for tensors and tiles whose types and shapes are chosen at run time.
#pragma once

#include "fuzz.hpp"
#include "tile/lang/trace/tracer.hpp"
#include "tile/support/random.hpp"

namespace tile::testing {

using namespace detail;

class TracedKernel {
 protected:
  using Sizes = List<int64_t>;

  explicit TracedKernel(uint64_t seed) : random_(seed), tracer_("fuzz", tensor_names(), here()) {}

  SourceLocation here() { return {"generated", ++line_}; }
  ExprRef index(int64_t value) { return tracer_.literal(index_type, to_bits(value)); }
  Extents list(const Sizes& values) {
    Extents all;
    for (const int64_t value : values) all.items[all.count++] = index(value);
    return all;
  }

  /// The Recorder takes lists in braces, as a kernel's body has them.
  template <class T, class Take>
  static auto in_braces(const List<T>& all, const Take& take) {
    if (all.size() == 1) return take({all[0]});
    if (all.size() == 2) return take({all[0], all[1]});
    return all.size() == 3 ? take({all[0], all[1], all[2]}) : take({all[0], all[1], all[2], all[3]});
  }
  List<ExprRef> indices(const Sizes& values) {
    const Extents all = list(values);
    return {all.items, all.items + all.count};
  }
  RegionRef part(RegionRef whole, const List<AxisPart>& parts) {
    return in_braces(parts, [&](std::initializer_list<AxisPart> all) { return tracer_.restricted(whole, all); });
  }

  /// A new parameter that holds integers from `lowest` to `highest`.
  RegionRef tensor_between(int64_t lowest, int64_t highest, DType type, const Sizes& shape, int percent_dynamic = 0) {
    List<ExprRef> extents = indices(shape);
    for (ExprRef& extent : extents) {
      if (random_.chance(percent_dynamic)) extent = tracer_.dynamic(fmt::format("n{}", ++line_).c_str());
    }
    data_.add_tensor(type, shape, {}, [&] { return static_cast<double>(random_.between(lowest, highest)); });
    return in_braces(extents, [&](ExprRefs all) { return tracer_.tensor(type, all, {}, Provision::Caller); });
  }
  /// A new parameter with these elements.
  RegionRef tensor_of(DType type, const Sizes& shape, const List<Bits>& elements) {
    data_.add_tensor(type, shape, {}, [] { return 0.0; });
    void* memory = data_.arguments().positional().back().tensor.value().data();
    for (size_t i = 0; i < elements.size(); ++i) write_element(type, memory, static_cast<int64_t>(i), elements[i]);
    return in_braces(indices(shape), [&](ExprRefs all) { return tracer_.tensor(type, all, {}, Provision::Caller); });
  }
  RegionRef tile(DType type, Scope scope, const Sizes& shape) {
    return in_braces(indices(shape),
                     [&](ExprRefs all) { return tracer_.allocate("t", type, scope, all, false, here()); });
  }

  Case finish() { return {tracer_.finish(), std::move(data_)}; }

  Random random_;
  int line_ = 0;
  Tracer tracer_;

 private:
  static std::vector<std::string> tensor_names() {
    std::vector<std::string> names;
    while (names.size() < 200) names.push_back(fmt::format("T{}", names.size()));
    return names;
  }

  HostData data_;
};

}  // namespace tile::testing
