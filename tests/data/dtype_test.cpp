// The table of element types, held to what C++ itself says of each type.
#include <boost/hana/for_each.hpp>

#include "../testing.hpp"

using namespace tile;
using namespace tile::detail;

TEST_CASE("each element type's row agrees with its C++ type") {
  boost::hana::for_each(element_types, []<class T>(const ElementRow<T>& row) {
    const DType type = row.traits.type;
    INFO(name_of(type));
    STATIC_REQUIRE(std::same_as<TypeFor<dtype_of<T>>, T>);
    CHECK(dtype_of<T> == type);
    CHECK(bytes_of(type) == static_cast<int64_t>(sizeof(T)));
    CHECK(is_float(type) == (static_cast<double>(T(0.5)) == 0.5));
    CHECK(((is_float(type) && type != DType::Float8E8M0) || is_signed(type)) == (static_cast<double>(T(-1)) < 0));
    CHECK(is_nibble(type) == (static_cast<double>(T(16)) < 16 && type != DType::Bool));
    CHECK(is_narrow_float(type) == (row.traits.narrow_format != nullptr));
    CHECK(dlpack_type(row.traits.dlpack_code, row.traits.bits, 1) == type);
  });
}

TEST_CASE("arithmetic on two element types has the type that it has in C++") {
  boost::hana::for_each(element_types, []<class A>(const ElementRow<A>& /*row*/) {
    const std::array<bool, dtype_table.size()> agree =
        boost::hana::unpack(element_types, []<class... B>(const ElementRow<B>&... /*rows*/) {
          return std::array{common_type(dtype_of<A>, dtype_of<B>) == dtype_of<decltype(+A() + +B())>...};
        });
    for (size_t i = 0; i < agree.size(); ++i) {
      INFO(name_of(dtype_of<A>) << " + " << dtype_table[i].name);
      CHECK(agree[i]);
    }
  });
}

TEST_CASE("an integer type without a row counts as the one of its size and sign") {
  CHECK(dtype_of<long long> == DType::Int64);
  CHECK(dtype_of<unsigned long long> == DType::UInt64);
  CHECK(dtype_of<char16_t> == DType::UInt16);
  CHECK(dtype_of<char> == (std::is_signed_v<char> ? DType::Int8 : DType::UInt8));
  CHECK(held_as(DType::Int4) == DType::Int8);
  CHECK(held_as(DType::UInt4) == DType::UInt8);
  STATIC_REQUIRE(!ElementType<long double> && !ElementType<void*>);
}
