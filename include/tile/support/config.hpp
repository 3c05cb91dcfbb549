// The switch between header-only and compiled mode.
//
// An entry point is declared TILE_API in `x.hpp` and defined in `x_impl.hpp`. In header-only mode `x.hpp` includes its
// definitions. With TILE_COMPILED it does not, and the library tile::compiled holds one object per `_impl.hpp`. The one
// file of a program that defines TILE_IMPLEMENTATION stands for that library: it has every definition, and none inline.
#pragma once

#if defined(TILE_IMPLEMENTATION)
#undef TILE_COMPILED
#define TILE_API
#elif defined(TILE_COMPILED)
#define TILE_API
#else
#define TILE_API inline
#endif
