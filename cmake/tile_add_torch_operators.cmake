# tile_add_torch_operators(<name> SOURCES <file>... [GRADIENTS <KERNEL=GRADIENT>...] [OVERWRITES <kernel>...]
#                          [TARGETS ...] [CONSTS ...] [KERNELS ...] [COMPILE_OPTIONS ...])
#
# Makes the shared library <name>, which registers the kernels of SOURCES as the operators <name>::KERNEL. The last
# four arguments are those of tile_add_kernels. See docs/pytorch.md.
function(tile_add_torch_operators name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;TARGETS;CONSTS;KERNELS;COMPILE_OPTIONS;GRADIENTS;OVERWRITES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Usage: tile_add_torch_operators(name SOURCES ... [TARGETS ...] [CONSTS ...] [KERNELS ...] "
                        "[GRADIENTS ...] [OVERWRITES ...] [COMPILE_OPTIONS ...])")
  endif()
  list(TRANSFORM arg_GRADIENTS PREPEND --gradient=)
  list(TRANSFORM arg_OVERWRITES PREPEND --overwrites=)
  _tile_add_export(${name} SHARED torch:${name} ${name}.cpp ${arg_GRADIENTS} ${arg_OVERWRITES})
  _tile_add_torch_runtime()
  target_link_libraries(${name} PRIVATE tile_torch_runtime PUBLIC tile_torch)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX CXX_VISIBILITY_PRESET hidden)
  # Another library may have a kernel of the same name. And a program names nothing of this one, but must load it.
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions INTERFACE LINKER:--no-as-needed)
endfunction()

# The part that is the same for all operators, and PyTorch itself.
function(_tile_add_torch_runtime)
  if(TARGET tile_torch_runtime)
    return()
  endif()
  add_library(tile_torch INTERFACE)
  if(TARGET torch)
    target_link_libraries(tile_torch INTERFACE torch)
  else()
    _tile_find_torch(tile_torch)
  endif()

  # PyTorch's headers bring a fmt of their own, without its library, and tile's headers then find that one.
  target_compile_definitions(tile_torch INTERFACE FMT_HEADER_ONLY=1)

  # It is beside this file in an installed package.
  set(folder "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/torch")
  if(NOT EXISTS "${folder}")
    set(folder "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../integrations/torch")
  endif()
  add_library(tile_torch_runtime OBJECT "${folder}/operators.cpp")
  target_include_directories(tile_torch_runtime PUBLIC "${folder}" "$<TARGET_PROPERTY:tile::tile,INTERFACE_INCLUDE_DIRECTORIES>")
  target_compile_features(tile_torch_runtime PUBLIC cxx_std_20)
  target_link_libraries(tile_torch_runtime PRIVATE tile_torch)
  set_target_properties(tile_torch_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

# PyTorch's own package would ask for the CUDA toolkit that it was built with, which operators do not need.
function(_tile_find_torch target)
  set(places ${Torch_ROOT})
  if(NOT places)
    find_package(Python3 COMPONENTS Interpreter)
    set(script "import importlib.util, sys; print(*importlib.util.find_spec('torch').submodule_search_locations, sys.prefix, sep=';')")
    execute_process(COMMAND "${Python3_EXECUTABLE}" -c "${script}" OUTPUT_VARIABLE places OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(TILE_TORCH_HEADERS torch/library.h HINTS ${places} PATH_SUFFIXES include NO_DEFAULT_PATH)
  find_path(TILE_TORCH_LIBRARIES libtorch_cpu.so HINTS ${places} PATH_SUFFIXES lib NO_DEFAULT_PATH)
  if(NOT TILE_TORCH_HEADERS OR NOT TILE_TORCH_LIBRARIES)
    message(FATAL_ERROR "PyTorch was not found. Set Python3_EXECUTABLE to a Python that has it, or Torch_ROOT to libtorch")
  endif()
  target_include_directories(${target} SYSTEM INTERFACE "${TILE_TORCH_HEADERS}" "${TILE_TORCH_HEADERS}/torch/csrc/api/include")
  foreach(library IN ITEMS torch torch_cpu c10)
    file(REAL_PATH "${TILE_TORCH_LIBRARIES}/lib${library}.so" path)  # what it needs is beside the file, not a link to it
    target_link_libraries(${target} INTERFACE "${path}")
  endforeach()
  # It may come with a newer libstdc++ than the linker sees.
  target_link_options(${target} INTERFACE LINKER:--allow-shlib-undefined)
endfunction()
