// Unique identifiers for the variables and buffers of a script or of printed source.
#pragma once

#include <string>

#include "tile/support/list.hpp"
#include "tile/support/map.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// Turns the name hints of variables and buffers into identifiers that are unique among those in scope.
class Names {
 public:
  using IsReserved = bool (*)(const std::string&);
  explicit Names(IsReserved is_reserved = nullptr) : is_reserved_(is_reserved) {}

  const std::string& declare(const void* node, const std::string& hint) {
    std::string stem = to_identifier(hint);
    if (is_reserved_ != nullptr && is_reserved_(stem)) stem = "v_" + stem + "_0";
    std::string name = stem;
    int& suffix = taken_[stem];
    const int suffix_before = suffix;
    while (suffix > 0 && taken_[name] > 0) name = stem + "_" + std::to_string(suffix++);
    taken_[name] = 1;
    declared_.push_back({stem, name, suffix_before});
    return names_[node] = name;
  }

  /// The printer of a broken function meets names that nothing declared.
  const std::string& of(const void* node, const std::string& hint) {
    const auto* found = names_.find(node);
    return found != nullptr ? *found : declare(node, hint);
  }

  size_t open_scope() const { return declared_.size(); }
  void close_scope(size_t mark) {
    for (; declared_.size() > mark; declared_.pop_back()) {
      taken_[declared_.back().stem] = declared_.back().suffix_before;
      taken_[declared_.back().name] = 0;
    }
  }

 private:
  struct Declared {
    std::string stem;
    std::string name;
    int suffix_before;
  };

  IsReserved is_reserved_;
  Map<const void*, std::string> names_;
  Map<std::string, int> taken_;  // 0 if free, and otherwise the next suffix to try
  List<Declared> declared_;
};

}  // namespace tile::detail
