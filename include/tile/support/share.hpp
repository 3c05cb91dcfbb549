// Making a std::shared_ptr at less compile time than std::make_shared.
#pragma once

#include <memory>

namespace tile::detail {

template <class T>
void delete_as(const void* object) {
  delete static_cast<const T*>(object);
}

/// Like std::make_shared, at a second allocation. All types have one kind of control block, which is compiled once.
template <class T, class... Args>
std::shared_ptr<T> share(Args&&... args) {
  T* object = new T(static_cast<Args&&>(args)...);
  return {std::shared_ptr<const void>(static_cast<const void*>(object), &delete_as<T>), object};
}

}  // namespace tile::detail
