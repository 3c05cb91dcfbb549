// The kernel object, the macros that define one, and the registry.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "tile/lang/tiles.hpp"

namespace tile {

class PrimFunc;

namespace detail {

struct Function;

struct KernelDefinition {
  using ErasedBody = void (*)();

  std::string name;
  std::vector<std::string> parameter_names;
  const char* parameter_list = nullptr;  // the macro's text, in place of the names
  SourceLocation location;
  size_t parameter_count = 0;
  ErasedBody body = nullptr;
  void (*run)(ErasedBody) = nullptr;
  std::shared_ptr<const Function> traced{};
};

template <class... Parameters>
void run_kernel_body(KernelDefinition::ErasedBody body) {
  // Braces, so that the parameters are declared in order.
  const boost::hana::basic_tuple<std::remove_cvref_t<Parameters>...> parameters{
      std::remove_cvref_t<Parameters>(ParameterTag{})...};
  recorder().finish_signature();
  boost::hana::unpack(parameters, reinterpret_cast<void (*)(Parameters...)>(body));
}

template <class... Parameters>
KernelDefinition* define_kernel(std::string name, void (*body)(Parameters...), std::vector<std::string> parameter_names,
                                const char* parameter_list, SourceLocation where) {
  if constexpr ((std::is_constructible_v<std::remove_cvref_t<Parameters>, ParameterTag> && ...)) {
    return new KernelDefinition{std::move(name),
                                std::move(parameter_names),
                                parameter_list,
                                where,
                                sizeof...(Parameters),
                                reinterpret_cast<KernelDefinition::ErasedBody>(body),
                                &run_kernel_body<Parameters...>};
  } else {
    static_assert(never<Parameters...>,
                  "tile: a kernel's parameter must be a tensor or a Scalar. Wrap a number as Scalar<T>");
    return nullptr;
  }
}

/// Inside TILE_KERNEL, `half` is tile's even where CUDA's headers declare another. As a base of PrimFunc it also lets
/// argument-dependent lookup find script_of.
struct KernelScope {
  using half = tile::half;  // NOLINT(readability-identifier-naming)
};

inline PrimFunc kernel_of(KernelDefinition* adopted);
inline KernelDefinition& definition_of(const PrimFunc& kernel);

}  // namespace detail

/// A kernel. Its body runs once, on first use. Copies share that result, and it is safe to use from several threads.
class PrimFunc : detail::KernelScope {
 public:
  const std::string& name() const { return definition_->name; }
  SourceLocation location() const { return definition_->location; }

  /// The IR as text.
  template <class Self = PrimFunc>
  std::string script() const {
    const Self& self = *this;
    static_assert(
        requires { script_of(self); }, "tile: script() runs the tracer. Include <tile/tile.hpp>");
    return script_of(self);
  }
  template <class Self = PrimFunc>
  void show() const {
    std::fputs(script<Self>().c_str(), stdout);
  }

 private:
  friend PrimFunc detail::kernel_of(detail::KernelDefinition*);
  friend detail::KernelDefinition& detail::definition_of(const PrimFunc&);

  explicit PrimFunc(detail::KernelDefinition* adopted) : definition_(adopted) {}

  std::shared_ptr<detail::KernelDefinition> definition_;
};

/// A kernel whose signature the C++ compiler knows, as TILE_KERNEL and prim_func make it.
template <class Signature>
class TypedPrimFunc;
template <class... Parameters>
class TypedPrimFunc<void(Parameters...)> : public PrimFunc {
 public:
  static constexpr size_t parameter_count = sizeof...(Parameters);
  template <size_t index>
  using Parameter = std::remove_cvref_t<decltype(boost::hana::at_c<index>(
      std::declval<boost::hana::basic_tuple<std::remove_cvref_t<Parameters>...>>()))>;

  explicit TypedPrimFunc(const PrimFunc& kernel) : PrimFunc(kernel) {}
};

/// A kernel from a function whose parameters are tensors and Scalars.
template <class... Parameters>
TypedPrimFunc<void(Parameters...)> prim_func(std::string name, void (*body)(Parameters...),
                                             std::vector<std::string> parameter_names,
                                             SourceLocation where = SourceLocation::here()) {
  return TypedPrimFunc<void(Parameters...)>(
      detail::kernel_of(detail::define_kernel(std::move(name), body, std::move(parameter_names), nullptr, where)));
}

namespace detail {

inline PrimFunc kernel_of(KernelDefinition* adopted) { return PrimFunc(adopted); }
inline KernelDefinition& definition_of(const PrimFunc& kernel) { return *kernel.definition_; }

inline std::vector<PrimFunc>& registry() {
  static std::vector<PrimFunc> kernels;
  return kernels;
}

inline PrimFunc registered(const PrimFunc& kernel) { return registry().emplace_back(kernel); }

}  // namespace detail

/// Every registered kernel, each file's in the order of definition.
inline const std::vector<PrimFunc>& registered_kernels() { return detail::registry(); }

/// Throws Error unless exactly one registered kernel has that name.
inline PrimFunc find_kernel(const std::string& name) {
  const PrimFunc* found = nullptr;
  std::string names;
  for (const PrimFunc& kernel : registered_kernels()) {
    names += " " + kernel.name();
    if (kernel.name() != name) continue;
    if (found != nullptr) {
      detail::fail(kernel.location(), "the kernel at {} is named `{}` too. Rename one",
                   detail::to_string(found->location()), name);
    }
    found = &kernel;
  }
  if (found == nullptr) detail::fail({}, "no kernel is named `{}`. The registered ones are:{}", name, names);
  return *found;
}

}  // namespace tile

#define TILE_DETAIL_TEXT(...) #__VA_ARGS__
#define TILE_DETAIL_JOIN(a, b) a##b
#define TILE_DETAIL_UNIQUE(prefix, number) TILE_DETAIL_JOIN(prefix, number)

/// Defines and registers the kernel object `name`, with internal linkage. The body follows.
#define TILE_KERNEL(name, ...)                                                                                         \
  namespace {                                                                                                          \
  struct TileKernel_##name : ::tile::detail::KernelScope {                                                             \
    static void tile_body(__VA_ARGS__);                                                                                \
  };                                                                                                                   \
  const ::tile::TypedPrimFunc<decltype(TileKernel_##name::tile_body)> name(                                            \
      ::tile::detail::registered(::tile::detail::kernel_of(::tile::detail::define_kernel(                              \
          #name, &TileKernel_##name::tile_body, {}, TILE_DETAIL_TEXT(__VA_ARGS__), ::tile::SourceLocation::here())))); \
  }                                                                                                                    \
  void TileKernel_##name::tile_body(__VA_ARGS__)

/// Registers a kernel made by prim_func.
#define TILE_REGISTER(...)                                                          \
  static const ::tile::PrimFunc TILE_DETAIL_UNIQUE(tile_registered_, __COUNTER__) = \
      ::tile::detail::registered(__VA_ARGS__)
