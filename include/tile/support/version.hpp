// The library's version, for the preprocessor, the code and the build.
#pragma once

/// 10000 * major + 100 * minor + patch.
#define TILE_VERSION 200  // NOLINT(modernize-macro-to-enum): it is for #if

namespace tile {

/// The build reads this line too.
inline constexpr const char* library_version = "0.2.0";

}  // namespace tile
