// The compiler's own containers are List, Map, Set and Optional. Each type of a standard container brings about a
// hundred functions with it, which together were most of the time that header-only mode took to compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <stdexcept>

namespace tile::detail {

/// What a List does that needs no knowledge of its items.
class ListStorage {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  ListStorage(const ListStorage&) = delete;
  ListStorage& operator=(const ListStorage&) = delete;

 protected:
  ListStorage() = default;
  ListStorage(ListStorage&& other) noexcept { exchange(other); }
  ~ListStorage() {
    if (items_ != nullptr) ::operator delete(items_);
  }

  void exchange(ListStorage& other) noexcept {
    void* const items = items_;
    const size_t size = size_;
    const size_t capacity = capacity_;
    items_ = other.items_, size_ = other.size_, capacity_ = other.capacity_;
    other.items_ = items, other.size_ = size, other.capacity_ = capacity;
  }

  static void* allocate(size_t count, size_t item_bytes) {
    if (count > PTRDIFF_MAX / item_bytes) throw std::bad_alloc();
    return ::operator new(count* item_bytes);
  }

  size_t checked(size_t index) const {
    if (index >= size_) throw std::out_of_range("internal error in tile: a list has no such item");
    return index;
  }

  void* items_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// The part of std::vector that the compiler uses, with pointers for iterators. Moving an item must not throw.
template <class T>
class List : public ListStorage {
 public:
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard name

  List() = default;
  explicit List(size_t count) { resize(count); }
  List(size_t count, const T& item) { assign(count, item); }
  List(std::initializer_list<T> items) { copy_from(items.begin(), items.size()); }
  template <class Iterator>
    requires requires(Iterator one) { *one; }
  List(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(T(*first));
  }
  List(const List& other) : ListStorage() { copy_from(other.begin(), other.size_); }
  List(List&&) noexcept = default;
  List& operator=(List other) noexcept {
    exchange(other);
    return *this;
  }
  ~List() { cut_to(0); }

  T* data() { return static_cast<T*>(items_); }
  const T* data() const { return static_cast<const T*>(items_); }
  T* begin() { return static_cast<T*>(items_); }
  const T* begin() const { return static_cast<const T*>(items_); }
  T* end() { return static_cast<T*>(items_) + size_; }
  const T* end() const { return static_cast<const T*>(items_) + size_; }
  T& operator[](size_t index) { return static_cast<T*>(items_)[index]; }
  const T& operator[](size_t index) const { return static_cast<const T*>(items_)[index]; }
  T& at(size_t index) { return (*this)[checked(index)]; }
  const T& at(size_t index) const { return (*this)[checked(index)]; }
  T& front() { return *static_cast<T*>(items_); }
  const T& front() const { return *static_cast<const T*>(items_); }
  T& back() { return static_cast<T*>(items_)[size_ - 1]; }
  const T& back() const { return static_cast<const T*>(items_)[size_ - 1]; }

  void reserve(size_t capacity) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    if (capacity <= capacity_) return;
    T* const old = static_cast<T*>(items_);
    T* const fresh = static_cast<T*>(allocate(capacity, sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
    for (size_t i = 0; i < size_; ++i) {
      ::new (static_cast<void*>(fresh + i)) T(static_cast<T&&>(old[i]));
      old[i].~T();
    }
    ::operator delete(items_);
    items_ = fresh;
    capacity_ = capacity;
  }

  /// By value, so that it may be one of this list's own.
  void push_back(T item) {
    if (size_ == capacity_) reserve(size_ < 2 ? size_ + 2 : 2 * size_);
    ::new (static_cast<void*>(static_cast<T*>(items_) + size_++)) T(static_cast<T&&>(item));
  }

  template <class... Args>
  T& emplace_back(Args&&... args) {
    push_back(T(static_cast<Args&&>(args)...));
    return back();
  }

  void insert(const T* place, T item) {
    List tail = take_from(place);
    push_back(static_cast<T&&>(item));
    put_back(tail);
  }

  /// The range must not be this list's own.
  template <class Iterator>
  void insert(const T* place, Iterator first, Iterator last) {
    List tail = take_from(place);
    for (; first != last; ++first) push_back(*first);
    put_back(tail);
  }

  T* erase(const T* first, const T* last) {
    T* const place = begin() + (first - begin());
    T* into = place;
    for (T* from = place + (last - first); first != last && from != end(); ++from) *into++ = static_cast<T&&>(*from);
    cut_to(size_ - static_cast<size_t>(last - first));
    return place;
  }
  T* erase(const T* place) { return erase(place, place + 1); }

  template <class Test>
  void erase_if(const Test& test) {
    size_t kept = 0;
    for (T& item : *this) {
      if (test(item)) continue;
      if (T& into = (*this)[kept++]; &into != &item) into = static_cast<T&&>(item);
    }
    cut_to(kept);
  }

  void pop_back() { cut_to(size_ - 1); }
  void clear() { cut_to(0); }
  void cut_to(size_t size) {
    while (size_ > size) static_cast<T*>(items_)[--size_].~T();
  }

  void resize(size_t size) {
    cut_to(size);
    if (size > capacity_) reserve(size < 2 * size_ ? 2 * size_ : size);
    for (; size_ < size; ++size_) ::new (static_cast<void*>(end())) T();
  }

  void assign(size_t count, T item) {
    cut_to(0);
    reserve(count);
    for (; size_ < count; ++size_) ::new (static_cast<void*>(end())) T(item);
  }

  bool operator==(const List& other) const {
    bool equal = size_ == other.size_;
    for (size_t i = 0; equal && i < size_; ++i) equal = (*this)[i] == other[i];
    return equal;
  }

  bool operator<(const List& other) const {
    for (size_t i = 0; i < size_ && i < other.size_; ++i) {
      if (!((*this)[i] == other[i])) return (*this)[i] < other[i];
    }
    return size_ < other.size_;
  }

 private:
  void copy_from(const T* items, size_t count) {
    reserve(count);
    for (; size_ < count; ++size_) ::new (static_cast<void*>(static_cast<T*>(items_) + size_)) T(items[size_]);
  }

  List take_from(const T* place) {
    const auto index = static_cast<size_t>(place - begin());
    List tail;
    tail.reserve(size_ - index);
    for (size_t i = index; i < size_; ++i) tail.push_back(static_cast<T&&>((*this)[i]));
    cut_to(index);
    return tail;
  }

  void put_back(List& tail) {
    for (T& item : tail) push_back(static_cast<T&&>(item));
  }
};

}  // namespace tile::detail
