// Hash tables that list their entries in the order of insertion, so that no output depends on an address. An entry
// never moves. See list.hpp for why they are not the standard ones.
#pragma once

#include <string_view>

#include "tile/support/list.hpp"
#include "tile/support/node_ptr.hpp"

namespace tile::detail {

struct KeyTraits {
  static size_t hash(const void* key) { return reinterpret_cast<size_t>(key); }
  static size_t hash(uint64_t key) { return key; }
  static size_t hash(std::string_view key) { return std::hash<std::string_view>()(key); }
  template <class T>
  static size_t hash(const NodePtr<T>& key) {
    return reinterpret_cast<size_t>(key.get());
  }
  static size_t hash(const List<int64_t>& key) {
    size_t mixed = 0;
    for (const int64_t item : key) mixed = mixed * 1000003 + static_cast<size_t>(item);
    return mixed;
  }
  template <class Key>
  static bool equal(const Key& a, const Key& b) {
    return a == b;
  }
};

/// What a table does that needs no knowledge of its entries.
class TableLinks {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  TableLinks(const TableLinks&) = delete;
  TableLinks& operator=(const TableLinks&) = delete;

 protected:
  struct Link {
    size_t hash;
    Link* in_bucket = nullptr;
    Link* earlier = nullptr;
    Link* later = nullptr;
  };

  TableLinks() = default;
  TableLinks(TableLinks&& other) noexcept { exchange(other); }
  ~TableLinks() = default;

  void exchange(TableLinks& other) noexcept {
    std::swap(buckets_, other.buckets_);
    std::swap(first_, other.first_);
    std::swap(last_, other.last_);
    std::swap(size_, other.size_);
  }

  Link* first() const { return first_; }
  Link* candidates(size_t hash) const { return size_ == 0 ? nullptr : buckets_[bucket_of(hash)]; }

  void make_room() {
    if (size_ < buckets_.size()) return;
    buckets_ = List<Link*>(size_ == 0 ? 8 : 2 * size_);
    for (Link* link = first_; link != nullptr; link = link->later) put_in_bucket(link);
  }

  /// After make_room().
  void attach(Link* link) {
    put_in_bucket(link);
    link->earlier = last_;
    (last_ != nullptr ? last_->later : first_) = link;
    last_ = link;
    ++size_;
  }

  void detach(const Link* link) {
    Link** place = &buckets_[bucket_of(link->hash)];
    while (*place != link) place = &(*place)->in_bucket;
    *place = link->in_bucket;
    (link->earlier != nullptr ? link->earlier->later : first_) = link->later;
    (link->later != nullptr ? link->later->earlier : last_) = link->earlier;
    --size_;
  }

 private:
  size_t bucket_of(size_t hash) const { return hash * 0x9e3779b97f4a7c15U >> 32U & (buckets_.size() - 1); }
  void put_in_bucket(Link* link) {
    Link*& bucket = buckets_[bucket_of(link->hash)];
    link->in_bucket = bucket;
    bucket = link;
  }

  List<Link*> buckets_;  // a power of two of them
  Link* first_ = nullptr;
  Link* last_ = nullptr;
  size_t size_ = 0;
};

template <class Key, class Value>
struct MapEntry {
  const Key key;
  Value value{};
};

template <class Key>
struct SetEntry {
  const Key key;
};

/// What Map and Set share.
template <class Key, class Entry, class Traits>
class Table : public TableLinks {
 public:
  Table() = default;
  Table(const Table& other) : Table() {
    for (const Link* link = other.first(); link != nullptr; link = link->later) {
      make_room();
      attach(new Node{{link->hash}, static_cast<const Node*>(link)->entry});
    }
  }
  Table(Table&&) noexcept = default;
  Table& operator=(Table other) noexcept {
    exchange(other);
    return *this;
  }
  ~Table() { clear(); }

  bool contains(const Key& key) const { return node_of(key) != nullptr; }
  /// Whether the key was there.
  bool erase(const Key& key) {
    const Node* node = node_of(key);
    if (node != nullptr) remove(node);
    return node != nullptr;
  }
  void clear() {
    while (!empty()) remove(static_cast<Node*>(first()));
  }

 protected:
  struct Node : Link {
    Entry entry;
  };

  Node* node_of(const Key& key) const {
    const size_t hash = Traits::hash(key);
    Link* link = candidates(hash);
    while (link != nullptr && !(link->hash == hash && Traits::equal(static_cast<Node*>(link)->entry.key, key)))
      link = link->in_bucket;
    return static_cast<Node*>(link);
  }

  void remove(const Node* node) {
    detach(node);
    delete node;
  }
};

template <class Key, class Value, class Traits = KeyTraits>
class Map : public Table<Key, MapEntry<Key, Value>, Traits> {
  using Link = TableLinks::Link;
  using Node = typename Table<Key, MapEntry<Key, Value>, Traits>::Node;

 public:
  using Entry = MapEntry<Key, Value>;
  template <class Shown>
  struct Iterator {
    Link* link;
    Shown& operator*() const { return static_cast<Node*>(link)->entry; }
    void operator++() { link = link->later; }
    bool operator==(const Iterator&) const = default;
  };

  Map() = default;
  Map(std::initializer_list<Entry> entries) {
    for (const Entry& entry : entries) insert(entry.key, entry.value);
  }

  Iterator<Entry> begin() { return {this->first()}; }
  Iterator<Entry> end() { return {nullptr}; }
  Iterator<const Entry> begin() const { return {this->first()}; }
  Iterator<const Entry> end() const { return {nullptr}; }

  /// Null if the key is absent.
  Value* find(const Key& key) {
    Node* node = this->node_of(key);
    return node != nullptr ? &node->entry.value : nullptr;
  }
  const Value* find(const Key& key) const { return const_cast<Map*>(this)->find(key); }

  Value& at(const Key& key) {
    Node* node = this->node_of(key);
    if (node == nullptr) throw std::out_of_range("internal error in tile: a table has no such key");
    return node->entry.value;
  }
  const Value& at(const Key& key) const { return const_cast<Map*>(this)->at(key); }

  Value& operator[](const Key& key) {
    Node* node = this->node_of(key);
    if (node != nullptr) return node->entry.value;
    this->make_room();
    this->attach(node = new Node{{Traits::hash(key)}, {key, Value()}});
    return node->entry.value;
  }

  /// False, having changed nothing, if the key is there already.
  bool insert(const Key& key, Value value) {
    if (this->node_of(key) != nullptr) return false;
    this->make_room();
    this->attach(new Node{{Traits::hash(key)}, {key, static_cast<Value&&>(value)}});
    return true;
  }
};

template <class Key, class Traits = KeyTraits>
class Set : public Table<Key, SetEntry<Key>, Traits> {
  using Link = TableLinks::Link;
  using Node = typename Table<Key, SetEntry<Key>, Traits>::Node;

 public:
  struct Iterator {
    const Link* link;
    const Key& operator*() const { return static_cast<const Node*>(link)->entry.key; }
    void operator++() { link = link->later; }
    bool operator==(const Iterator&) const = default;
  };

  Set() = default;
  Set(std::initializer_list<Key> keys) { insert_all(keys); }

  Iterator begin() const { return {this->first()}; }
  Iterator end() const { return {nullptr}; }

  /// Whether the key is new.
  bool insert(const Key& key) {
    if (this->node_of(key) != nullptr) return false;
    this->make_room();
    this->attach(new Node{{Traits::hash(key)}, {key}});
    return true;
  }

  template <class Keys>
  void insert_all(const Keys& keys) {
    for (const Key& key : keys) insert(key);
  }

  template <class Test>
  void erase_if(const Test& test) {
    for (const Link* link = this->first(); link != nullptr;) {
      const auto* node = static_cast<const Node*>(link);
      link = link->later;
      if (test(node->entry.key)) this->remove(node);
    }
  }
};

}  // namespace tile::detail
