# Only tools/generate and its checks build it.
add_executable(llama EXCLUDE_FROM_ALL main.cpp kernels.cpp)
target_link_libraries(llama PRIVATE tile::compiled)
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS -O0)
