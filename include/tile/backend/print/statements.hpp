// Prints the statements that C and CUDA spell alike: declarations, stores, atomics and control flow. The back end's
// Dialect sees each statement first.
#pragma once

#include "tile/backend/print/printer.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

inline void print_block(Printer& p, const Block& block);

inline void print_nested(Printer& p, const std::string& head, const Block& body, const std::string& tail = "}") {
  p.out.open(head);
  print_block(p, body);
  p.out.close(tail);
}

inline void print_loop(Printer& p, const For& loop) {
  const size_t scope = p.out.names().open_scope();
  const std::string type = p.type_name(loop.variable->type);
  const std::string extent =
      needs_parentheses(Op::Less, loop.extent->op, true) ? "(" + p.bare(loop.extent) + ")" : p.bare(loop.extent);
  const std::string counter = p.out.names().declare(loop.variable.get(), loop.variable->name);
  if (loop.kind == LoopKind::Unrolled) p.out.line(p.dialect.unroll_hint(integer_of(loop.extent)));
  if (loop.extent->reads_memory) {
    const std::string end = p.out.names().declare(&loop, "end");
    print_nested(p, formatted("for ({0} {1} = 0, {2} = {3}; {1} < {2}; ++{1})", type, counter, end, extent), loop.body);
  } else {
    print_nested(p, formatted("for ({0} {1} = 0; {1} < {2}; ++{1})", type, counter, extent), loop.body);
  }
  p.out.names().close_scope(scope);
}

inline void print_shared_statement(Printer& p, const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>()) {
    p.declare(let->variable, p.bare(let->value));
  } else if (const auto* store = stmt.as<Store>()) {
    const std::string target = p.element(store->target);
    p.out.line(formatted("{} = {};", target, p.bare(store->value)));
  } else if (const auto* atomic = stmt.as<Atomic>()) {
    const std::string target = p.element(atomic->target);
    const std::string expected = atomic->expected.defined() ? p.text(atomic->expected) + ", " : "";
    const std::string value = expected + p.text(atomic->value);
    const std::string update =
        formatted("{}(&{}, {})", p.dialect.atomic_function(p, atomic->op, atomic->value->type), target, value);
    atomic->result ? p.declare(atomic->result, update) : p.out.line(update + ";");
  } else if (const auto* loop = stmt.as<For>()) {
    print_loop(p, *loop);
  } else if (const auto* endless = stmt.as<Loop>()) {
    print_nested(p, "for (;;)", endless->body);
  } else if (const auto* branch = stmt.as<Branch>()) {
    print_nested(p, formatted("if ({})", p.text(branch->condition)), branch->then,
                 branch->otherwise.empty() ? "}" : "");
    if (!branch->otherwise.empty()) print_nested(p, "} else", branch->otherwise);
  } else if (const auto* region = stmt.as<PerThread>()) {
    const auto declares = [](const Stmt& inner) {
      return inner.is<Let>() || inner.is<Allocate>() || inner.is<Atomic>() || inner.is<Shuffle>() || inner.is<Ballot>();
    };
    any_of(region->body, declares) ? print_nested(p, "", region->body) : print_block(p, region->body);
  } else if (stmt.is<BreakLoop>() || stmt.is<ExitBlock>()) {
    p.out.line(stmt.is<BreakLoop>() ? "break;" : "return;");
  } else {
    internal_error("the printer for {} cannot spell `{}`", p.function.target.value().str(), stmt.keyword());
  }
}

inline void print_block(Printer& p, const Block& block) {
  for (const Stmt& stmt : block) {
    const SourceLocation outer = p.out.move_to(stmt.location());
    if (!p.dialect.print_own_statement(p, stmt)) print_shared_statement(p, stmt);
    p.out.move_to(outer);
  }
}

/// The user's text is an argument, and never the format.
inline std::string printf_statement(Printer& p, const Print& print) {
  std::string format = "%s";
  std::string arguments = string_literal(print.text);
  const auto add = [&](const Expr& value) {
    const DType type = value->type;
    format += type == DType::Float ? "%.9g" : type == DType::Double ? "%.17g" : is_signed(type) ? "%lld" : "%llu";
    arguments += formatted(", ({})({})",
                           is_float(type)    ? "double"
                           : is_signed(type) ? "long long"
                                             : "unsigned long long",
                           p.text(value));
  };
  for (size_t axis = 0; axis < print.place.size(); ++axis) {
    format += axis == 0 ? "(" : ", ";
    add(print.place[axis]);
  }
  if (!print.place.empty()) format += ")";
  if (print.value.defined() && !print.text.empty()) format += " = ";
  if (print.value.defined()) add(print.value);
  return formatted(R"(printf("{}\n", {});)", format, arguments);
}

/// Through a helper, so that no name of the kernel's can hide the function. `source` is the DeviceFunction's `member`.
inline void print_call(Printer& p, const CallFunction& called, const std::string& source, const char* member) {
  if (source.empty())
    fail(p.out.location(), "the function `{}` has no source for this target. Give its DeviceFunction the member `{}`",
         called.name, member);
  if (to_identifier(called.name) != called.name)
    fail(p.out.location(), "`{}` cannot name a function. Use a plain C identifier", called.name);
  if (!p.device_functions.insert(called.name, source) && p.device_functions.at(called.name) != source)
    fail(p.out.location(), "two different functions are named `{}`. Rename one", called.name);
  std::vector<std::string> parameters;
  std::vector<std::string> passed;
  for (const Expr& argument : called.arguments) {
    passed.push_back(formatted("tile_{}", passed.size()));
    parameters.push_back(p.type_name(argument->type) + " " + passed.back());
  }
  p.out.define(source, "\n" + source);
  const std::string wrapper = p.out.helper(p.type_name(called.target.buffer->type), "tile_call_" + called.overload(),
                                           parameters.empty() ? "void" : join(parameters, ", "),
                                           formatted("return {}({});", called.name, join(passed, ", ")));
  p.out.line(formatted("{} = {};", p.element(called.target), p.call(wrapper, called.arguments)));
}

}  // namespace tile::detail
