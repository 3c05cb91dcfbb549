// What a pass is: a type with a contract and a function from IR to IR.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/forms.hpp"
#include "tile/target/capabilities.hpp"

namespace tile::detail {

/// The forms that a pass needs of its input, those that it adds, and those that it ends. It keeps all others.
struct Contract {
  const char* name;  // as in dumps and in UserPass::after, so it never changes
  Form needs = Form::None;
  Form gives = Form::None;
  Form loses = Form::None;
};

template <class P, class... Options>
concept Pass = requires(Function function, const Options&... options) {
  { P::contract } -> std::convertible_to<Contract>;
  { P::run(function, options...) } -> std::same_as<Function>;
};

}  // namespace tile::detail
