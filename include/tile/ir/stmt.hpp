// Statements. Each kind is a plain struct that lists its fields once, in `fields`; walking, rewriting, printing,
// verifying and finding effects all work from that list, so a new kind needs no case in any of them.
#pragma once

#include <span>
#include <string>

#include "tile/ir/expr.hpp"
#include "tile/layout/layout.hpp"
#include "tile/support/integer.hpp"

namespace tile::detail {

/// One element, or the first of several.
struct Access {
  Buffer buffer;
  Exprs indices{};
};

/// A box of elements from the corner `indices`. It has no axis where `extents` is undefined: that index is a point.
struct Region : Access {
  Exprs extents{};
  // Empty, or per axis the window [lower, upper) outside which the tensor counts as absent; undefined for none.
  Exprs lower{};
  Exprs upper{};
};

enum class Use : uint8_t {
  Read,
  Write,
  Update,       // reads and writes
  ProxyRead,    // read by the tensor cores or the copy engine, which see ordinary stores only after a proxy fence
  StartWrite,   // begins an asynchronous write, which others may read only after its wait
  ProxyWrite,   // the same by the copy engine
  FinishWrite,  // waits for this thread's asynchronous writes, which then count as ordinary ones
  Name,         // only says which buffer is meant
};
constexpr bool is_read(Use use) { return use == Use::Read || use == Use::Update || use == Use::ProxyRead; }
constexpr bool is_write(Use use) { return use != Use::Read && use != Use::ProxyRead && use != Use::Name; }

class Stmt;
using Block = List<Stmt>;

/// Receives every field of a statement, by reference, so a visitor can also fill one in. Absent ones are passed too.
class Fields {
 public:
  virtual ~Fields() = default;
  virtual void value(const char* /*name*/, Expr& /*value*/) {}
  virtual void binds(const char* /*name*/, Variable& /*variable*/) {}
  virtual void declares(Buffer& /*buffer*/) {}
  virtual void block(const char* /*name*/, Block& /*block*/) {}
  virtual void number(const char* /*name*/, int64_t& /*number*/) {}
  /// A number that is usually `absent`.
  virtual void option(const char* /*name*/, int64_t& /*number*/, int64_t /*absent*/) {}
  virtual void numbers(const char* /*name*/, List<int64_t>& /*numbers*/) {}
  virtual void flag(const char* /*name*/, bool& /*set*/) {}
  virtual void text(const char* /*name*/, std::string& /*text*/) {}
  virtual void operation(const char* /*name*/, Op& /*op*/) {}
  /// An index into `words`, of which the first is the usual one.
  virtual void choice(const char* /*name*/, uint8_t& /*index*/, std::span<const char* const> /*words*/) {}
  virtual void layout(const char* /*name*/, Optional<FragmentLayout>& /*layout*/) {}
  virtual void layout(const char* /*name*/, Optional<SharedLayout>& /*layout*/) {}

  template <class Enum>
    requires std::same_as<std::underlying_type_t<Enum>, uint8_t>
  void word(const char* name, Enum& value, std::initializer_list<const char*> words) {
    auto index = static_cast<uint8_t>(value);
    choice(name, index, {words.begin(), words.size()});
    if (index != static_cast<uint8_t>(value)) value = static_cast<Enum>(index);  // threads share what they only inspect
  }
  virtual void binds_each(const char* name, List<Variable>& all) {
    for (Variable& one : all) binds(name, one);
  }
  /// Absent if it has no buffer.
  virtual void optional_access(const char* name, Access& maybe, Use use) {
    if (maybe.buffer) access(name, maybe, use);
  }
  virtual void optional_region(const char* name, Region& maybe, Use use) {
    if (maybe.buffer) region(name, maybe, use);
  }
  virtual void accesses(const char* name, List<Access>& all, Use use) {
    for (Access& one : all) access(name, one, use);
  }
  virtual void values(const char* name, Exprs& all) {
    for (Expr& one : all) value(name, one);
  }
  virtual void access(const char* name, Access& access, Use /*use*/) { values(name, access.indices); }
  virtual void region(const char* name, Region& region, Use use) {
    access(name, region, use);
    values(name, region.extents);
    values(name, region.lower);
    values(name, region.upper);
  }
};

template <class T>
concept StatementKind = requires(T& statement, Fields& fields) {
  { T::keyword } -> std::convertible_to<const char*>;
  statement.fields(fields);
};

/// An immutable, shared statement of any kind, with the user's line that it came from.
class Stmt {
 public:
  template <StatementKind Kind>
  Stmt(Kind statement, SourceLocation location = {})
      : node_(owning(new NodeOf<Kind>(std::move(statement)))), location_(location) {}

  template <StatementKind Kind>
  const Kind* as() const {
    return node_->tag == tag_of<Kind> ? &static_cast<const NodeOf<Kind>&>(*node_).statement : nullptr;
  }
  template <StatementKind Kind>
  bool is() const {
    return node_->tag == tag_of<Kind>;
  }

  const char* keyword() const { return node_->keyword; }
  SourceLocation location() const { return location_; }
  Stmt at(SourceLocation location) const {
    Stmt moved = *this;
    moved.location_ = location;
    return moved;
  }

  /// Shows the fields to a visitor that changes none.
  void inspect(Fields& visitor) const { node_->fields(visitor); }
  /// A copy with the visitor's changes.
  Stmt edited(Fields& visitor) const {
    Stmt copy = *this;
    copy.node_ = owning(node_->clone());
    copy.node_->fields(visitor);
    return copy;
  }

 private:
  template <class Kind>
  static constexpr uint64_t tag_of = hash_text(Kind::keyword);

  struct Node {
    Node(const char* word, uint64_t hash) : keyword(word), tag(hash) {}
    virtual ~Node() = default;
    virtual Node* clone() const = 0;
    virtual void fields(Fields& visitor) const = 0;

    const char* keyword;
    uint64_t tag;
  };

  template <class Kind>
  struct NodeOf final : Node {
    explicit NodeOf(Kind kind) : Node(Kind::keyword, tag_of<Kind>), statement(std::move(kind)) {}
    Node* clone() const override { return new NodeOf(statement); }
    void fields(Fields& visitor) const override { statement.fields(visitor); }

    mutable Kind statement;  // edited() fills in a copy that is not yet shared
  };

  [[gnu::noinline]] static NodePtr<Node> owning(const Node* node) {
    return NodePtr<Node>(std::shared_ptr<const Node>(node));
  }

  NodePtr<Node> node_;
  SourceLocation location_;
};

template <StatementKind... Kinds>
struct KindList {
  /// Calls `visit` with the statement that `stmt` is, if it is one of these.
  template <class Visit>
  static bool dispatch(const Stmt& stmt, const Visit& visit) {
    return ((stmt.is<Kinds>() && (visit(*stmt.as<Kinds>()), true)) || ...);
  }
  static bool holds(const Stmt& stmt) { return (stmt.is<Kinds>() || ...); }
  /// One statement of each kind, with nothing filled in.
  static Block blanks() { return {Stmt(Kinds{})...}; }
};

}  // namespace tile::detail
