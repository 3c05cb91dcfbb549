// The host's versions of users' device functions, which the IR cannot hold.
#pragma once

#include <functional>
#include <mutex>

#include "tile/ir/statements.hpp"
#include "tile/support/format.hpp"

namespace tile::detail {

class HostFunctions {
 public:
  using Body = std::function<Bits(const Bits*)>;

  /// False if a function of that name and signature was another `original`, and no source says that they mean the same.
  static bool add(const CallFunction& call, void (*original)(), Body body) {
    const std::lock_guard lock(instance().mutex_);
    const std::string key = key_of(call);
    instance().entries_.insert(key, {original, std::move(body)});
    const Entry& known = instance().entries_.at(key);
    return known.original == original || !call.cuda_source.empty() || !call.c_source.empty();
  }
  /// Empty if there is none.
  static Body find(const CallFunction& call) {
    const std::lock_guard lock(instance().mutex_);
    const Entry* found = instance().entries_.find(key_of(call));
    return found != nullptr ? found->body : Body();
  }

 private:
  struct Entry {
    void (*original)();
    Body body;
  };
  static std::string key_of(const CallFunction& call) {
    return formatted("{} {} {}{}", call.overload(), call.cuda_source.size(), call.cuda_source, call.c_source);
  }
  static HostFunctions& instance() {
    static HostFunctions functions;
    return functions;
  }

  std::mutex mutex_;
  Map<std::string, Entry> entries_;
};

}  // namespace tile::detail
