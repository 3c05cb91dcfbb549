// How the IR shares its nodes. The compiler copies or drops such a pointer in some 20,000 places, most of them on the
// paths that exceptions take. Each is one call here, where std::shared_ptr would have its counting inlined.
#pragma once

#include <cstddef>
#include <memory>

namespace tile::detail {

/// What a NodePtr does that needs no knowledge of its node.
class NodeOwner {
 public:
  explicit operator bool() const { return node_ != nullptr; }

 protected:
  NodeOwner() = default;
  explicit NodeOwner(std::shared_ptr<const void> node) : node_(std::move(node)) {}
  [[gnu::noinline]] NodeOwner(const NodeOwner&) = default;
  NodeOwner(NodeOwner&&) noexcept = default;
  [[gnu::noinline]] NodeOwner& operator=(const NodeOwner&) = default;
  [[gnu::noinline]] NodeOwner& operator=(NodeOwner&&) noexcept = default;
  [[gnu::noinline]] ~NodeOwner() = default;

  std::shared_ptr<const void> node_;
};

template <class Node>
class NodePtr : public NodeOwner {
 public:
  NodePtr() = default;
  NodePtr(std::nullptr_t) {}
  explicit NodePtr(std::shared_ptr<const Node> node) : NodeOwner(std::move(node)) {}

  const Node* get() const { return static_cast<const Node*>(node_.get()); }
  const Node* operator->() const { return static_cast<const Node*>(node_.get()); }
  const Node& operator*() const { return *static_cast<const Node*>(node_.get()); }
  bool operator==(std::nullptr_t) const { return node_.get() == nullptr; }
  bool operator==(const NodePtr& other) const { return node_.get() == other.node_.get(); }
};

/// The node is not const underneath, so the tracer may still mark a tensor that it has handed out as aliasing.
template <class Node>
NodePtr<Node> make_node(Node node) {
  return NodePtr<Node>(std::make_shared<Node>(std::move(node)));
}

}  // namespace tile::detail
