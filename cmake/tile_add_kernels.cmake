# tile_add_kernels(<name> [SHARED] SOURCES <file>... [TARGETS <target>...] [CONSTS <[KERNEL.]NAME=VALUE[,VALUE...]>...]
#                  [KERNELS <kernel>...] [COMPILE_OPTIONS <option>...])
#
# Makes the library <name>, with the C header <name>.h, from the kernels of SOURCES. Those are built into the program
# <name>_generator, which runs during the build. See docs/export.md.
function(tile_add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED" "" "SOURCES;TARGETS;CONSTS;KERNELS;COMPILE_OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Usage: tile_add_kernels(name [SHARED] SOURCES ... [TARGETS ...] [CONSTS ...] [KERNELS ...] "
                        "[COMPILE_OPTIONS ...])")
  endif()
  set(kind STATIC)
  if(arg_SHARED)
    set(kind SHARED)
  endif()
  _tile_add_export(${name} ${kind} header ${name}.h)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/${name}_generated>")
endfunction()

# The library <name> of the exported object and of `file`, which is that view. It reads its caller's arg_ variables, and
# further arguments are options for the generator.
function(_tile_add_export name kind view file)
  if(NOT arg_TARGETS)
    set(arg_TARGETS c)
  endif()
  list(TRANSFORM arg_TARGETS PREPEND --target= OUTPUT_VARIABLE options)
  list(TRANSFORM arg_CONSTS PREPEND --const=)
  list(APPEND options ${arg_CONSTS} ${ARGN})
  if(arg_KERNELS)
    list(JOIN arg_KERNELS "," kernels)
    list(APPEND options "--kernel=${kernels}")
  endif()

  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  set(compiler "${CMAKE_${language}_COMPILER}")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  file(MAKE_DIRECTORY "${folder}")
  if(CMAKE_CROSSCOMPILING)
    set(generator "${folder}/host/generator")
    _tile_add_host_generator(${name}_generator "${folder}/host")
    if(CMAKE_${language}_COMPILER_TARGET)
      string(APPEND compiler " ${CMAKE_${language}_COMPILE_OPTIONS_TARGET}${CMAKE_${language}_COMPILER_TARGET}")
    endif()
    if(CMAKE_SYSROOT)
      string(APPEND compiler " --sysroot=${CMAKE_SYSROOT}")
    endif()
  elseif(TARGET tile::main)
    set(generator "$<TARGET_FILE:${name}_generator>")
    add_executable(${name}_generator ${arg_SOURCES})
    target_compile_options(${name}_generator PRIVATE ${arg_COMPILE_OPTIONS})
    target_link_libraries(${name}_generator PRIVATE tile::main)
  else()
    message(FATAL_ERROR "An export needs tile::main. Call find_package(tile) first")
  endif()
  set(environment "")
  if(CMAKE_C_COMPILER_LOADED OR CMAKE_CROSSCOMPILING)
    set(environment "CC=${compiler}")
  endif()

  add_custom_command(
    OUTPUT "${folder}/${file}" "${folder}/${name}.o"
    COMMAND "${generator}" ${options} --emit=${view} "--output_file=${folder}/${file}"
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${generator}" ${options} --emit=object
            "--output_file=${folder}/${name}.o"
    DEPENDS ${name}_generator "${generator}"
    COMMENT "Exporting the kernels of ${name}"
    VERBATIM)

  add_library(${name} ${kind} "${folder}/${file}" "${folder}/${name}.o")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
  target_link_libraries(${name} PRIVATE m pthread ${CMAKE_DL_LIBS})
  list(FILTER arg_TARGETS INCLUDE REGEX "^c( |$)|\"kind\" *: *\"c\"")
  if(arg_TARGETS)
    find_package(OpenMP COMPONENTS ${language})
    if(view STREQUAL header)
      target_link_libraries(${name} PRIVATE ${OpenMP_${language}_LIBRARIES})
    else()  # not by its path, since PyTorch's own copy will take its place
      target_link_options(${name} PRIVATE "SHELL:${OpenMP_${language}_FLAGS}")
    endif()
  endif()
endfunction()

# The generator must run here, so a cross-compilation builds it as a project of its own, with this machine's compiler.
function(_tile_add_host_generator target folder)
  set(sources "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    list(APPEND sources "${source}")
  endforeach()
  file(GENERATE OUTPUT "${folder}/request.cmake"
       CONTENT "set(sources [==[${sources}]==])\nset(options [==[${arg_COMPILE_OPTIONS}]==])\n")
  set(of_the_toolchain CC CXX CFLAGS CXXFLAGS LDFLAGS CMAKE_TOOLCHAIN_FILE)
  list(TRANSFORM of_the_toolchain PREPEND --unset=)
  include(ExternalProject)
  ExternalProject_Add(
    ${target}
    PREFIX "${folder}/steps"
    SOURCE_DIR "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/generator"
    BINARY_DIR "${folder}"
    CONFIGURE_COMMAND "${CMAKE_COMMAND}" -E env ${of_the_toolchain} "${CMAKE_COMMAND}" -G "${CMAKE_GENERATOR}" -S <SOURCE_DIR>
                      -B <BINARY_DIR> ${TILE_HOST_OPTIONS}
    BUILD_COMMAND "${CMAKE_COMMAND}" --build <BINARY_DIR>
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS "${folder}/generator"
    INSTALL_COMMAND "")
endfunction()
