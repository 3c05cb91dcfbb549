// The tensors that a call allocates and returns.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tile/data/view.hpp"

namespace tile {

template <ElementType T>
class Array;

/// What a call returns: the Outputs that it allocated because the caller left them out, in the kernel's order.
class Outputs {
 public:
  size_t size() const { return items_.size(); }

  /// The Array shares the memory, and keeps it alive.
  template <ElementType T>
  Array<T> get(size_t index) const {
    if (index >= size()) detail::fail({}, "the call allocated {} outputs, so there is no number {}", size(), index);
    const Item& item = items_[index];
    if (item.view.dtype() != dtype_of<T>) {
      detail::fail({}, "the output `{}` is {}, not {}", item.name, detail::name_of(item.view.dtype()),
                   detail::name_of(dtype_of<T>));
    }
    return Array<T>(item.view, item.device, item.memory);
  }

  /// For a call with one.
  template <ElementType T>
  operator Array<T>() const {
    if (size() != 1) detail::fail({}, "the call allocated {} outputs, not one. Pick one with get<T>(index)", size());
    return get<T>(0);
  }

  /// `device` is a CUDA ordinal, or -1 for the host.
  friend void add_output(Outputs& outputs, std::string name, const View& view, int device,
                         std::shared_ptr<void> memory) {
    outputs.add({std::move(name), view, device, std::move(memory)});
  }

 private:
  struct Item {
    std::string name;
    View view;
    int device;
    std::shared_ptr<void> memory;
  };

  void add(Item item) {
    if (item.device >= 0) item.view = detail::on_device(item.view, item.device);
    items_.push_back(std::move(item));
  }

  std::vector<Item> items_;
};

}  // namespace tile
