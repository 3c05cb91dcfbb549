# What release 0.1.0 offered.
add_library(tile_release_samples OBJECT samples.cpp)
target_link_libraries(tile_release_samples PUBLIC tile::compiled)
target_link_libraries(tile_tests PRIVATE tile_release_samples)

add_executable(tile_documented documented_host.cpp documented_language.cpp)
target_link_libraries(tile_documented PRIVATE tile_release_samples)
add_test(NAME release_names COMMAND tile_documented)
add_test(NAME release_command_line COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/command_line.sh" "$<TARGET_FILE:tile-compile>")
set_tests_properties(release_names release_command_line PROPERTIES ENVIRONMENT
                     "TILE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache")

add_executable(tile_record_release EXCLUDE_FROM_ALL record.cpp)
target_link_libraries(tile_record_release PRIVATE tile_release_samples)
