// Reads what ScriptValuePrinter writes, and knows which names are in scope.
#pragma once

#include "tile/data/convert.hpp"
#include "tile/ir/script/cursor.hpp"
#include "tile/ir/script/words.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// A variable or a buffer that has been read, and that is in scope once it is passed to `enter`.
struct ScriptDeclaration {
  size_t offset = 0;
  std::string_view identifier{};
  Variable variable{};
  Buffer buffer{};
};

class ScriptValueParser {
 public:
  /// The passes recurse over expressions, so a deeper one could exhaust the stack.
  static constexpr int depth_limit = 1000;
  static constexpr int lane_limit = 1024;

  explicit ScriptValueParser(ScriptCursor& in) : in_(in) {}

  size_t open_scope() const { return entered_.size(); }
  void close_scope(size_t mark) {
    for (; entered_.size() > mark; entered_.pop_back()) in_scope_.erase(entered_.back());
  }
  const ScriptDeclaration& enter(const ScriptDeclaration& declared) {
    if (!in_scope_.insert(declared.identifier, declared))
      ScriptCursor::refuse_at(declared.offset, "`{}` is already in scope. Rename one", declared.identifier);
    entered_.push_back(declared.identifier);
    return in_scope_.at(declared.identifier);
  }

  /// What callers know an identifier as.
  std::string alias_of(std::string_view identifier) {
    return in_.take_word_before("as", "\"") ? in_.string() : std::string(identifier);
  }

  ScriptDeclaration declaration() {
    const SourceLocation where = in_.location();
    ScriptDeclaration declared{in_.start()};
    declared.identifier = in_.name();
    if (declared.identifier == "true" || declared.identifier == "false")
      ScriptCursor::refuse_at(declared.offset, "`{}` cannot be a name", declared.identifier);
    std::string name = alias_of(declared.identifier);
    const bool typed = in_.take(":");
    if (typed && std::count(std::begin(scope_words), std::end(scope_words), in_.next_word()) > 0) {
      declared.buffer = buffer_type({.name = std::move(name), .location = where});
    } else {
      const DType type = typed ? element_type() : index_type;
      declared.variable = make_variable(name, type, typed ? lanes_or(1) : 1);
    }
    return declared;
  }

  Variable variable_of(const ScriptDeclaration& declared) {
    if (!declared.variable) ScriptCursor::refuse_at(declared.offset, "`{}` must be a variable", declared.identifier);
    return enter(declared).variable;
  }

  /// Operators that bind at least as tightly as `lowest`.
  Expr expression(int lowest = 1) {
    Expr left = operand();
    for (std::optional<Op> op; (op = operator_ahead(2)) && info(*op).precedence >= lowest;) {
      in_.expect(info(*op).symbol);
      left = operation(*op, {left, expression(info(*op).precedence + 1)});
    }
    return left;
  }

  Exprs expressions(std::string_view brackets = "[]") {
    Exprs all;
    in_.list(brackets, [&] { all.push_back(expression()); });
    return all;
  }

  Access access() {
    const Buffer buffer = buffer_in_scope();
    return {buffer, expressions()};
  }

  Region region() {
    Region read{{buffer_in_scope()}};
    bool windowed = false;
    in_.list("[]", [&] {
      read.indices.push_back(expression());
      read.extents.push_back(in_.take("+:") ? expression() : Expr());
      const size_t offset = in_.start();
      const Exprs bounds = in_.take_word("within") ? expressions("()") : Exprs(2);
      if (bounds.size() != 2) ScriptCursor::refuse_at(offset, "`within` takes a lower and an upper bound");
      read.lower.push_back(bounds[0]);
      read.upper.push_back(bounds[1]);
      windowed = windowed || bounds[0].defined();
    });
    if (!windowed) read.lower = read.upper = {};
    return read;
  }

  Op operation_name() {
    for (size_t i = 0; i < std::size(op_table); ++i) {
      if (op_table[i].arity > 0 && static_cast<Op>(i) != Op::Stamp && in_.take_word(op_table[i].name))
        return static_cast<Op>(i);
    }
    in_.expected("the name of an operation or a type");
  }

 private:
  /// The type that the next word is, but for any lanes.
  std::optional<DType> type_ahead() const {
    const std::string_view word = in_.next_word();
    for (const DTypeInfo& row : dtype_table) {
      if (word.substr(0, word.find('x')) == row.name) return row.type;
    }
    return std::nullopt;
  }

  DType element_type() {
    const std::optional<DType> type = type_ahead();
    if (!type) in_.expected("one of " + join(dtype_table, ", ", [](const DTypeInfo& row) { return row.name; }));
    in_.expect(name_of(*type));
    return *type;
  }

  int lanes_or(int usual) {
    return in_.touches('x') && in_.take("x") ? static_cast<int>(in_.integer(1, lane_limit)) : usual;
  }

  Buffer buffer_type(BufferNode node) {
    node.scope = static_cast<Scope>(in_.one_of(scope_words));
    node.type = element_type();
    node.lanes = lanes_or(1);
    node.shape = expressions();
    const size_t offset = in_.start();
    if (in_.take_word("strides")) node.strides = expressions();
    if (!node.strides.empty() && node.strides.size() != node.shape.size())
      ScriptCursor::refuse_at(offset, "`{}` needs one stride for each axis", printable(node.name));
    for (const BufferFlag& flag : buffer_flags) node.*flag.member = in_.take_word(flag.word);
    return make_buffer(std::move(node));
  }

  const ScriptDeclaration& name_in_scope() {
    const size_t offset = in_.start();
    const std::string_view name = in_.name();
    const auto* found = in_scope_.find(name);
    if (found == nullptr) ScriptCursor::refuse_at(offset, "nothing in scope is named `{}`", name);
    return *found;
  }

  Buffer buffer_in_scope() {
    const size_t offset = in_.start();
    const ScriptDeclaration& found = name_in_scope();
    if (!found.buffer) ScriptCursor::refuse_at(offset, "`{}` is not a tensor or a tile", found.identifier);
    return found.buffer;
  }

  /// The one with the longest symbol. `+:` belongs to a region.
  std::optional<Op> operator_ahead(int arity) const {
    std::optional<Op> longest;
    size_t length = 0;
    const std::string_view ahead = in_.rest();
    for (size_t i = 0; i < std::size(op_table) && !ahead.starts_with("+:"); ++i) {
      const std::string_view symbol = op_table[i].symbol != nullptr ? op_table[i].symbol : "";
      if (op_table[i].arity != arity || symbol.size() <= length || !ahead.starts_with(symbol)) continue;
      longest = static_cast<Op>(i);
      length = symbol.size();
    }
    return longest;
  }

  Expr finished(ExprNode node) const {
    Expr value(std::move(node));
    if (value->depth > depth_limit) refuse_depth();
    return value;
  }
  [[noreturn]] void refuse_depth() const {
    ScriptCursor::refuse_at(in_.start(), "an expression is nested more than {} deep. Name its parts with let",
                            depth_limit);
  }

  Expr operation(Op op, const Exprs& args) const {
    return finished({.op = op, .type = usual_type(op, args), .args = args, .lanes = args.back()->lanes});
  }

  Expr operand() {
    if (++nesting_ > 2 * depth_limit) refuse_depth();
    Expr value = unnested_operand();
    --nesting_;
    return value;
  }

  Expr unnested_operand() {
    if (in_.sees_number()) return in_.integer();
    if (in_.take("(")) {
      Expr inner = expression();
      in_.expect(")");
      return inner;
    }
    if (in_.take("&")) return address();
    if (const std::optional<Op> op = operator_ahead(1)) {
      in_.expect(info(*op).symbol);
      return operation(*op, {operand()});
    }
    const std::string_view word = in_.next_word();
    if (word.empty()) in_.expected("a value");
    if (word == "true" || word == "false") return literal(DType::Bool, to_bits(in_.truth()));
    const std::string_view after = in_.rest().substr(word.size());
    if (after.starts_with('(') && type_ahead()) return typed_literal();
    if (after.starts_with('(') || starts_with_type_argument(after)) return call();
    return after.starts_with('[') ? element() : variable();
  }

  /// `<float>(`, which no comparison can be, as there is no operator `>`.
  static bool starts_with_type_argument(std::string_view text) {
    return text.starts_with('<') &&
           std::any_of(std::begin(dtype_table), std::end(dtype_table),
                       [&](const DTypeInfo& row) { return text.substr(1).starts_with(row.name + std::string(">(")); });
  }

  std::optional<DType> type_argument() {
    if (!in_.take("<")) return std::nullopt;
    const DType type = element_type();
    in_.expect(">");
    return type;
  }

  Expr variable() {
    const size_t offset = in_.start();
    const ScriptDeclaration& found = name_in_scope();
    if (!found.variable) ScriptCursor::refuse_at(offset, "`{0}` needs its indices, as in {0}[...]", found.identifier);
    return found.variable;
  }

  Expr element() {
    const Access read = access();
    return finished({.op = Op::Load,
                     .type = read.buffer->type,
                     .args = read.indices,
                     .buffer = read.buffer,
                     .lanes = lanes_or(read.buffer->lanes)});
  }

  Expr address() {
    const DType type = type_argument().value_or(usual_type(Op::Address, {}));
    const Access read = access();
    return finished({.op = Op::Address, .type = type, .args = read.indices, .buffer = read.buffer});
  }

  Expr call() {
    const size_t offset = in_.start();
    const Op op = operation_name();
    const std::optional<DType> type = type_argument();
    const Exprs args = expressions("()");
    if (std::ssize(args) != info(op).arity)
      ScriptCursor::refuse_at(offset, "`{}` takes {} operands, but has {}", info(op).name, info(op).arity, args.size());
    return finished(
        {.op = op, .type = type.value_or(usual_type(op, args)), .args = args, .lanes = lanes_or(args.back()->lanes)});
  }

  Bits literal_bits(DType type) {
    if (type == DType::Bool) return to_bits(in_.truth());
    const size_t offset = in_.start();
    if (is_float(type) && !in_.take("0x")) {
      return type == DType::Double ? to_bits(in_.number<double>())
                                   : convert(DType::Float, type, to_bits(in_.number<float>()));
    }
    const Bits bits = is_signed(type) ? to_bits(in_.integer()) : in_.number<Bits>(is_float(type) ? 16 : 10);
    if (wrap(type, bits) != bits) ScriptCursor::refuse_at(offset, "this number is out of its type's range");
    return bits;
  }

  Expr typed_literal() {
    const DType type = element_type();
    in_.expect("(");
    const Bits bits = literal_bits(type);
    in_.expect(")");
    return finished({.type = type, .bits = bits, .lanes = lanes_or(1)});
  }

  ScriptCursor& in_;
  Map<std::string_view, ScriptDeclaration> in_scope_;
  List<std::string_view> entered_;
  int nesting_ = 0;
};

}  // namespace tile::detail
