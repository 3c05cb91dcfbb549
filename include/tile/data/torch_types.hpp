// PyTorch's element types that tile has too. The numbers are those of its ScalarType, which never change.
#pragma once

#include "tile/data/dtype.hpp"

namespace tile::detail {

struct TorchType {
  DType type;
  int code;
  const char* name;  // after `torch.`
};

inline constexpr TorchType torch_types[] = {{DType::UInt8, 0, "uint8"},
                                            {DType::Int8, 1, "int8"},
                                            {DType::Int16, 2, "int16"},
                                            {DType::Int32, 3, "int32"},
                                            {DType::Int64, 4, "int64"},
                                            {DType::Half, 5, "float16"},
                                            {DType::Float, 6, "float32"},
                                            {DType::Double, 7, "float64"},
                                            {DType::Bool, 11, "bool"},
                                            {DType::BFloat16, 15, "bfloat16"},
                                            {DType::Float8E5M2, 23, "float8_e5m2"},
                                            {DType::Float8E4M3, 24, "float8_e4m3fn"},
                                            {DType::UInt16, 27, "uint16"},
                                            {DType::UInt32, 28, "uint32"},
                                            {DType::UInt64, 29, "uint64"},
                                            {DType::Float8E8M0, 44, "float8_e8m0fnu"},
                                            {DType::Float4E2M1, 45, "float4_e2m1fn_x2"}};

}  // namespace tile::detail
