find_package(Catch2 REQUIRED)
# The tests' own code is not worth optimising, and builds twice as fast without.
add_compile_options(-O0)
option(TILE_REQUIRE_NVRTC "Fail the tests that need NVRTC or CUDA's headers where those are missing, instead of skipping them" OFF)

add_library(tile_testing STATIC catch_runner.cpp)
target_link_libraries(tile_testing PUBLIC tile::compiled Catch2::Catch2)
target_compile_definitions(tile_testing PUBLIC TILE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                                               TILE_BUILD_FOLDER="${PROJECT_BINARY_DIR}" TILE_CXX="${CMAKE_CXX_COMPILER}"
                                               TILE_INCLUDE_PATH="$<JOIN:$<TARGET_PROPERTY:tile,INTERFACE_INCLUDE_DIRECTORIES>,:>")

file(GLOB fuzzing_sources CONFIGURE_DEPENDS ways.cpp fuzz/*.cpp)
list(FILTER fuzzing_sources EXCLUDE REGEX "(_test|/main)\\.cpp$")
add_library(tile_fuzzing STATIC)
tile_add_sources(tile_fuzzing 1 ${fuzzing_sources})
target_link_libraries(tile_fuzzing PUBLIC tile::compiled)
add_executable(tile_fuzz fuzz/main.cpp)
target_link_libraries(tile_fuzz PRIVATE tile_fuzzing)

add_executable(tile_user_program packaging/main.cpp packaging/kernel.cpp)
target_link_libraries(tile_user_program PRIVATE tile::compiled)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "/runtime/standalone/[^/]*$")
add_executable(tile_tests main.cpp)
tile_add_sources(tile_tests 4 ${test_sources})
target_link_libraries(tile_tests PRIVATE tile_examples tile_fuzzing tile_testing)
target_compile_definitions(tile_tests PRIVATE TILE_EXAMPLES="$<TARGET_FILE_DIR:add>" TILE_COMPILE="$<TARGET_FILE:tile-compile>"
                                              TILE_USER_PROGRAM="$<TARGET_FILE:tile_user_program>")
add_dependencies(tile_tests add matmul scale tile-compile tile_user_program)

# The linker keeps the first copy of an inline function, and that should be the library's, which is optimised.
foreach(program IN ITEMS tile_tests tile_fuzz)
  target_link_options(${program} PRIVATE "LINKER:--whole-archive,$<TARGET_FILE:tile_compiled>,--no-whole-archive")
endforeach()

# The sanitizers' run has no time to run the largest kernels. With "-#", a file's name is a tag.
set(large "[#attention_examples_test]" "[#gemm_examples_test]" "[#inference_examples_test]"
          "[#layer_examples_test]" "[#attention_test]" "[#attention_backward_test]" "[#examples_test]"
          "[#view_boxes_test]" "[#run_ahead_test]" "[#weights_test]" "[#products_test]")
list(JOIN large "~" without_large)
list(JOIN large ",[ways]" only_large)
add_test(NAME kernels COMMAND tile_tests "-#" "[ways]~${without_large}")
add_test(NAME large_examples COMMAND tile_tests "-#" "[ways]${only_large}")
add_test(NAME units COMMAND tile_tests "~[ways]~[tools]~[.]")
add_test(NAME tools COMMAND tile_tests "[tools]")
add_test(NAME fuzz COMMAND tile_tests "[fuzz]")
add_test(NAME more_fuzz COMMAND tile_tests "[more_fuzz]")
add_test(NAME fuzz_reports COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/fuzz/reports_test.sh" $<TARGET_FILE:tile_fuzz>)
# Printed C as programs of their own, under other compilers, sanitizers and an emulator, and each micro-kernel.
foreach(tag IN ITEMS standalone clang neon neon_dot amx_model avx2 avxvnni avx512 avx512vnni avx512bf16 amx)
  add_test(NAME c_${tag} COMMAND tile_tests "[${tag}]")
  set_tests_properties(c_${tag} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: this machine has no")
endforeach()
add_test(NAME run_matmul COMMAND run_matmul)
add_test(NAME decoder_layer COMMAND decoder_layer c)
if(TARGET tensor_parallel)
  # The cache starts empty, so that both ranks fill it at once.
  set(cache "${PROJECT_BINARY_DIR}/ranks-cache")
  add_test(NAME tensor_parallel
           COMMAND sh -c [[rm -rf "$TILE_CACHE_DIR" && "$@"]] - "${MPIEXEC_EXECUTABLE}" -n 2 $<TARGET_FILE:tensor_parallel> c)
  set_tests_properties(tensor_parallel PROPERTIES ENVIRONMENT "TILE_CACHE_DIR=${cache}" TIMEOUT 300)
endif()
add_test(NAME nvrtc COMMAND tile_tests --needs nvrtc "[nvrtc]")
add_test(NAME gpu COMMAND tile_tests --needs gpu "[ways],[gpu]")
set_tests_properties(gpu PROPERTIES SKIP_RETURN_CODE 77)
set(nvrtc_tests nvrtc)
foreach(architecture IN ITEMS sm_75 sm_80 sm_89 sm_90 sm_100 sm_120)
  add_test(NAME nvrtc_${architecture} COMMAND tile_tests --needs nvrtc "[${architecture}]")
  list(APPEND nvrtc_tests nvrtc_${architecture})
endforeach()
if(NOT TILE_REQUIRE_NVRTC)
  set_tests_properties(${nvrtc_tests} PROPERTIES SKIP_RETURN_CODE 77)
endif()
set_tests_properties(run_matmul decoder_layer PROPERTIES ENVIRONMENT "TILE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache")

add_subdirectory(release)
add_subdirectory(runtime/standalone)

# tools/lint reads all the code at once, with these.
set(definitions "$<TARGET_PROPERTY:tile_tests,COMPILE_DEFINITIONS>;$<TARGET_PROPERTY:tile_runtime_tests,COMPILE_DEFINITIONS>")
file(GENERATE OUTPUT lint_flags.txt
     CONTENT "-D$<JOIN:${definitions},\n-D>\n$<$<BOOL:${TILE_CUDA_HEADERS}>:-isystem${TILE_CUDA_HEADERS}\n>")
