// Searching and sorting whole ranges, at one function a use. See list.hpp for why.
#pragma once

#include "tile/support/list.hpp"

namespace tile::detail {

/// An iterator, which is the range's end if no item passes.
template <class Range, class Test>
auto find_if(Range&& range, const Test& test) {
  auto item = range.begin();
  for (const auto end = range.end(); item != end && !test(*item);) ++item;
  return item;
}

template <class Range, class Value>
auto find_item(Range&& range, const Value& value) {
  auto item = range.begin();
  for (const auto end = range.end(); item != end && !(*item == value);) ++item;
  return item;
}

template <class Range, class Test>
bool any_of(const Range& range, const Test& test) {
  for (const auto& item : range) {  // NOLINT(readability-use-anyofallof)
    if (test(item)) return true;
  }
  return false;
}

template <class Range, class Test>
bool all_of(const Range& range, const Test& test) {
  for (const auto& item : range) {  // NOLINT(readability-use-anyofallof)
    if (!test(item)) return false;
  }
  return true;
}

template <class Range, class Test>
int64_t count_if(const Range& range, const Test& test) {
  int64_t count = 0;
  for (const auto& item : range) count += test(item) ? 1 : 0;
  return count;
}

template <class T>
List<T> reversed(const List<T>& items) {
  List<T> result;
  result.reserve(items.size());
  for (size_t i = items.size(); i-- > 0;) result.push_back(items[i]);
  return result;
}

/// Items of which neither comes `before` the other keep their order.
template <class T, class Before>
void sort_stably(List<T>& items, const Before& before) {
  constexpr size_t few = 16;
  if (items.size() <= few) {
    for (size_t next = 1; next < items.size(); ++next) {
      if (!before(items[next], items[next - 1])) continue;
      T item = static_cast<T&&>(items[next]);
      size_t place = next;
      for (; place > 0 && before(item, items[place - 1]); --place) items[place] = static_cast<T&&>(items[place - 1]);
      items[place] = static_cast<T&&>(item);
    }
    return;
  }
  List<T> early;
  List<T> late;
  for (T& item : items) (early.size() < items.size() / 2 ? early : late).push_back(static_cast<T&&>(item));
  sort_stably(early, before);
  sort_stably(late, before);
  T* a = early.begin();
  T* b = late.begin();
  for (T& item : items) item = static_cast<T&&>(a == early.end() || (b != late.end() && before(*b, *a)) ? *b++ : *a++);
}

}  // namespace tile::detail
