#include "fuzz.hpp"
#include "tile/analysis/effects.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/visit.hpp"

namespace tile::testing {

using namespace detail;

bool lacks_shared_memory(std::string_view error) {
  return error.find("bytes of shared memory, but") != std::string_view::npos;
}

Verdict judge(const Function& function, const Arguments& arguments, const std::vector<Way>& ways) {
  return judge(function, arguments, ways, [](const Way&, RunPhase) {});
}

Verdict judge(const Function& function, const Arguments& arguments, const std::vector<Way>& ways, PhaseWatcher enter) {
  const HostData expected(arguments);
  Function checked;
  try {
    checked = specialized(function, {});
    run_in_phases({Way::Interpreter}, checked, expected.arguments(), enter);
  } catch (const std::exception& error) {
    return {Verdict::Invalid, {Way::Interpreter}, error.what()};
  }
  Verdict verdict;
  for (const Way& way : ways) {
    if (way.kind == Way::Interpreter) continue;
    try {
      const HostData actual(arguments);
      run_in_phases(way, checked, actual.arguments(), enter);
      const std::string difference =
          first_difference(function, expected.arguments(), actual.arguments(), [](DType) { return 0.0; });
      if (!difference.empty()) return {Verdict::Fails, way, difference};
    } catch (const std::exception& error) {
      const std::string reason = error.what();
      if (!lacks_shared_memory(reason)) return {Verdict::Fails, way, reason};
      verdict = {Verdict::DoesNotFit, way, reason};
    }
  }
  return verdict;
}

Function shrink(Function function, FunctionRef<bool(const Function&)> still_fails) {
  for (bool smaller = true; smaller;) {
    smaller = false;
    int64_t count = 0;
    walk(function.body, [&](const Stmt&) { ++count; });
    // From the end, so that uses go before what they use.
    for (int64_t chosen = count; chosen-- > 0;) {
      for (const bool keep_body : {false, true}) {
        Function candidate = function;
        int64_t position = 0;
        bool changed = false;
        candidate.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
          if (position++ != chosen || stmt.is<Launch>() || (keep_body && !stmt.is<For>() && !stmt.is<Branch>()))
            return {stmt};
          changed = true;
          if (!keep_body) return {};
          return stmt.is<For>() ? substitute(stmt.as<For>()->body, {{stmt.as<For>()->variable, 0}})
                                : stmt.as<Branch>()->then;
        });
        if (!changed || !still_fails(candidate)) continue;
        function = std::move(candidate);
        smaller = true;
        break;
      }
    }
  }
  return function;
}

std::string explain(uint64_t seed, const Case& failed, const Verdict& verdict) {
  const auto judged = [&](const Function& function) { return judge(function, failed.data.arguments(), {verdict.way}); };
  Function small =
      verdict.kind != Verdict::Fails ? failed.function : shrink(failed.function, [&](const Function& candidate) {
        return judged(candidate).kind == Verdict::Fails;
      });
  const std::string reason = judged(small).reason;
  const Effects used = effects_of(small.body);
  small.parameters.erase_if([&](const Parameter& parameter) { return !used.touches(parameter.tensor); });
  const Call call =
      bind_call(specialized(failed.function, {}), written_parameters(failed.function), failed.data.arguments());
  const auto value = [&](const Variable& variable) {
    return fmt::format("{} = {}", variable->name, evaluate_in(failed.function, call, variable));
  };
  const bool aligned = all_of(failed.data.arguments().positional(), [](const Argument& argument) {
    return !argument.tensor || reinterpret_cast<Bits>(argument.tensor->data()) % widest_access_bytes == 0;
  });
  return fmt::format("seed {} fails on {}: {}\nshrunk: {}\nwith {}{}\n{}", seed, verdict.way.name(),
                     verdict.reason.substr(0, verdict.reason.find('\n')), reason.substr(0, 600),
                     join(small.dynamic, ", ", value), aligned ? "" : " and unaligned tensors", to_script(small));
}

}  // namespace tile::testing
