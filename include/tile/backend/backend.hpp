// What a back end is: a type that says what its targets can do, and prints their source.
#pragma once

#include "tile/ir/function.hpp"
#include "tile/target/capabilities.hpp"

namespace tile::detail {

template <class B>
concept Backend = requires(const Target& target, const PassSwitches& switches, const Function& lowered) {
  { B::kind } -> std::convertible_to<std::string_view>;  // as in a Target's text
  { B::capabilities(target, switches) } -> std::convertible_to<Capabilities>;
  { B::print(lowered) } -> std::same_as<std::string>;
};

}  // namespace tile::detail
