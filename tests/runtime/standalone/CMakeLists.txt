# The runtime's tests that need a process of their own, and that also run under ThreadSanitizer.
find_path(TILE_CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)

add_executable(tile_runtime_tests main.cpp)
target_link_libraries(tile_runtime_tests PRIVATE tile_testing)
set(sources cache_test.cpp choices_test.cpp export_test.cpp host_test.cpp)
add_test(NAME runtime COMMAND tile_runtime_tests "~[stand-in]~[.]")

if(TILE_CUDA_HEADERS)
  # It has the driver's name, so that a program which links it finds it by that name too.
  add_library(tile_stand_in SHARED stand_in.cpp)
  set_target_properties(tile_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  target_include_directories(tile_stand_in SYSTEM PRIVATE "${TILE_CUDA_HEADERS}")
  target_link_libraries(tile_stand_in PRIVATE fmt::fmt)
  target_compile_features(tile_stand_in PRIVATE cxx_std_20)
  target_link_libraries(tile_runtime_tests PRIVATE tile_stand_in)
  # Its folder must come before LD_LIBRARY_PATH, which may hold a real driver.
  target_link_options(tile_runtime_tests PRIVATE "LINKER:--disable-new-dtags")
  list(APPEND sources cuda_test.cpp launcher_test.cpp platform_test.cpp streams_test.cpp)
  add_test(NAME runtime_on_cuda COMMAND tile_runtime_tests "[stand-in]")
  find_library(TILE_NVTX_LIBRARY NAMES nvtx3interop nvToolsExt HINTS "${TILE_CUDA_HEADERS}/.." PATH_SUFFIXES lib64 lib)
  if(TILE_NVTX_LIBRARY)
    cmake_path(GET TILE_NVTX_LIBRARY PARENT_PATH nvtx_folder)
    add_test(NAME runtime_nvtx COMMAND "${CMAKE_COMMAND}" -E env TILE_NVTX=1 "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:tile_stand_in>:${nvtx_folder}"
             "NVTX_INJECTION64_PATH=$<TARGET_FILE:tile_stand_in>" "$<TARGET_FILE:tile_runtime_tests>" "[nvtx]")
  endif()
else()
  add_test(NAME runtime_on_cuda COMMAND sh -c "echo skipped: this machine has no CUDA headers; exit 77")
  if(NOT TILE_REQUIRE_NVRTC)
    set_tests_properties(runtime_on_cuda PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endif()

list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
tile_add_sources(tile_runtime_tests 1 ${sources})
