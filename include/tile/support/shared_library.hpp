// Loading a shared library at run time, and looking up its functions.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "tile/support/error.hpp"

namespace tile::detail {

/// A library loaded at run time. It stays mapped unless close() is called, since CUDA's threads outlive their user.
class SharedLibrary {
 public:
  /// Loads the first candidate that exists.
  explicit SharedLibrary(const std::vector<std::string>& candidates) {
    for (const std::string& candidate : candidates) {
      handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      if (failure_.empty()) failure_ = dlerror();
    }
  }

  /// Unmaps it, but not the library that `keep` comes from, if it uses one.
  void close(const char* keep) {
    Dl_info origin{};
    void* symbol = dlsym(handle_, keep);
    if (symbol != nullptr && dladdr(symbol, &origin) != 0)
      dlopen(origin.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    dlclose(handle_);
    handle_ = nullptr;
  }

  bool loaded() const { return handle_ != nullptr; }
  const std::string& failure() const { return failure_; }

  template <class Signature>
  Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(dlsym(handle_, name));
  }

  template <class Signature>
  void bind(Signature*& function, const char* name) const {
    function = find<Signature>(name);
    if (function == nullptr) fail({}, "a loaded library has no function {}. Install a newer version of it", name);
  }

 private:
  void* handle_ = nullptr;
  std::string failure_;
};

}  // namespace tile::detail
