// The compiler's containers against the standard ones, under the same random operations.
#include <map>

#include "../testing.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/map.hpp"
#include "tile/support/optional.hpp"
#include "tile/support/random.hpp"

using namespace tile::detail;

namespace {

/// Too long to be held in place, so that a sanitizer sees an item that is lost or freed twice.
std::string long_text(int64_t number) { return std::string(40, '.') + std::to_string(number); }

}  // namespace

TEST_CASE("a List changes as a vector does") {
  Random random(1);
  List<std::string> list;
  std::vector<std::string> vector;
  for (int step = 0; step < 3000; ++step) {
    const int64_t first = random.between(0, std::ssize(vector));
    const int64_t last = random.between(first, std::min<int64_t>(first + 3, std::ssize(vector)));
    const std::vector<std::string> more{long_text(step), long_text(-step)};
    const auto ends_alike = [&](const std::string& item) { return item.ends_with(std::to_string(step % 100)); };
    switch (random.between(0, 6)) {
      case 0:
        list.push_back(list.empty() ? more[0] : list[0]);
        vector.push_back(vector.empty() ? more[0] : vector[0]);
        break;
      case 1:
        list.insert(list.begin() + first, more[0]);
        vector.insert(vector.begin() + first, more[0]);
        break;
      case 2:
        list.insert(list.begin() + first, more.begin(), more.end());
        vector.insert(vector.begin() + first, more.begin(), more.end());
        break;
      case 3:
        list.erase(list.begin() + first, list.begin() + last);
        vector.erase(vector.begin() + first, vector.begin() + last);
        break;
      case 4:
        list.erase_if(ends_alike);
        std::erase_if(vector, ends_alike);
        break;
      case 5:
        list.resize(list.size() + last - first - (list.empty() ? 0 : 1));
        vector.resize(vector.size() + last - first - (vector.empty() ? 0 : 1));
        break;
      default: list = reversed(List(list)); std::reverse(vector.begin(), vector.end());
    }
    REQUIRE(std::equal(list.begin(), list.end(), vector.begin(), vector.end()));
  }
  CHECK_THROWS_AS(list.at(list.size()), std::out_of_range);
}

TEST_CASE("sorting keeps the order of equals") {
  Random random(2);
  const auto by_first = [](const auto& a, const auto& b) { return a.first < b.first; };
  for (const int size : {0, 1, 2, 16, 17, 100, 1001}) {
    std::vector<std::pair<int64_t, std::string>> vector(size);
    for (int i = 0; i < size; ++i) vector[i] = {random.between(0, 9), long_text(i)};
    List<std::pair<int64_t, std::string>> list(vector.begin(), vector.end());
    sort_stably(list, by_first);
    std::stable_sort(vector.begin(), vector.end(), by_first);
    CHECK(std::equal(list.begin(), list.end(), vector.begin(), vector.end()));
  }
}

TEST_CASE("a table holds what a map does, in the order of insertion and without moving it") {
  Random random(3);
  Map<std::string, int> table;
  Set<std::string> keys;
  std::map<std::string, int> map;
  const int* const kept = &table["kept"];
  for (int step = 1; step < 5000; ++step) {
    const std::string key = long_text(random.between(0, 300));
    if (random.between(0, 2) == 0) {
      REQUIRE(table.erase(key) == (map.erase(key) == 1));
      keys.erase_if([&](const std::string& one) { return one == key; });
    } else {
      REQUIRE(table.insert(key, step) == map.emplace(key, step).second);
      keys.insert(key);
    }
    REQUIRE(keys.contains(key) == map.contains(key));
  }
  CHECK(table.find("kept") == kept);
  table.erase("kept");
  const Map<std::string, int> copy = table;
  CHECK(copy.size() == map.size());
  CHECK(keys.size() == map.size());
  int previous = 0;
  for (const auto& [key, step] : copy) {
    CHECK(map.at(key) == step);
    CHECK(std::exchange(previous, step) < step);
  }
  CHECK_THROWS_AS(copy.at("kept"), std::out_of_range);
}

TEST_CASE("an Optional owns its value") {
  const auto value = std::make_shared<int>(1);
  Optional<std::shared_ptr<int>> first = value;
  Optional<std::shared_ptr<int>> second;
  second = first;
  CHECK(value.use_count() == 3);
  first = std::nullopt;
  CHECK(value.use_count() == 2);
  CHECK(second.value() == value);
  CHECK_THROWS_AS(first.value(), std::bad_optional_access);
}
