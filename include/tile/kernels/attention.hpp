// Attention in all its forms. docs/attention.md is the manual.
#pragma once

#include "tile/kernels/attention/backward.hpp"
#include "tile/kernels/attention/blocks.hpp"
#include "tile/kernels/attention/forward.hpp"
#include "tile/kernels/attention/paged.hpp"
