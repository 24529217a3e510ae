cmake_policy(VERSION 3.24)  # functions keep these, whatever the calling project asks for
include("${CMAKE_CURRENT_LIST_DIR}/Generate.cmake")

# kernstamp_add_kernels(<name> MANIFEST <file> [FAMILY_DIRS <dir>...] [TESTS])
# kernstamp_add_kernels(<name> GENERATED <dir> [FAMILY_DIRS <dir>...] [TESTS])
#
# Makes the static library <name>, whose header <name>_kernels.h declares
# kernstamp::packs::register_<name>. docs/specialising.md has the details.
function(kernstamp_add_kernels name)
  # _AS_FAMILY is kernstamp's own: <name> is then that family's library, and has only its kernels.
  cmake_parse_arguments(PARSE_ARGV 1 arg "TESTS" "MANIFEST;GENERATED;_AS_FAMILY" "FAMILY_DIRS")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR (DEFINED arg_MANIFEST AND DEFINED arg_GENERATED)
     OR NOT (DEFINED arg_MANIFEST OR DEFINED arg_GENERATED))
    message(FATAL_ERROR "usage: kernstamp_add_kernels(<name> MANIFEST <file> | GENERATED <dir> "
                        "[FAMILY_DIRS <dir>...] [TESTS]), but it was given: ${ARGV}")
  endif()
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "kernstamp_add_kernels needs CXX among the project's languages")
  endif()
  if(NOT TARGET kernstamp::core)
    message(FATAL_ERROR "kernstamp_add_kernels: call find_package(kernstamp) in this directory, "
                        "or in one above it")
  endif()
  _kernstamp_find_families(family_dirs ${arg_FAMILY_DIRS})

  if(DEFINED arg_MANIFEST)
    string(REGEX REPLACE "[-.+]" "_" pack_name "${name}")
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
    _kernstamp_generate("${pack_name}" "${arg_MANIFEST}" "${folder}" ${family_dirs})
  else()
    cmake_path(ABSOLUTE_PATH arg_GENERATED NORMALIZE OUTPUT_VARIABLE folder)
    if(NOT EXISTS "${folder}/sources.cmake")
      message(FATAL_ERROR "${folder} has no sources.cmake; `kernstamp generate --out` makes one")
    endif()
  endif()
  include("${folder}/sources.cmake")
  if(NOT DEFINED arg__AS_FAMILY)
    _kernstamp_claim_pack_name(${pack_name} ${name})
  endif()

  # A directory of its own, since only a directory can enable CUDA.
  set(caller_binary_dir "${CMAKE_CURRENT_BINARY_DIR}")
  add_subdirectory("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pack" "${name}_build")
  if(arg_TESTS)
    add_test(NAME ${name}_test COMMAND ${name}_test)
  endif()
endfunction()

# Two packs of one name would define the same symbols, and the linker would pick between them.
function(_kernstamp_claim_pack_name pack library)
  get_property(owner GLOBAL PROPERTY kernstamp_pack_${pack})
  if(pack STREQUAL "shipped")
    message(FATAL_ERROR "kernstamp_add_kernels: the name 'shipped' is kernstamp's own")
  elseif(owner)
    message(FATAL_ERROR "kernstamp_add_kernels: ${owner} is already a pack named '${pack}'")
  endif()
  set_property(GLOBAL PROPERTY kernstamp_pack_${pack} ${library})
endfunction()

# The numeric contract rests on these flags: nothing is fused or reordered unless the source says so.
function(_kernstamp_configure library)
  set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CUDA_RUNTIME_LIBRARY Static CUDA_SEPARABLE_COMPILATION OFF)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know that nvcc has C++20
    set_property(TARGET ${library} PROPERTY CUDA_STANDARD)
    target_compile_options(${library} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    set_target_properties(${library} PROPERTIES CUDA_STANDARD 20)
  endif()
  target_compile_options(${library} PRIVATE
    "$<$<CONFIG:>:-O3>"  # a project that sets no build type still wants fast kernels
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-fast-math;-ffp-contract=off>"
    "$<$<COMPILE_LANGUAGE:CXX>:-fstack-clash-protection>"  # no frame can jump a guard page
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fstack-clash-protection>"
    "$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections>"  # for a program that links with --gc-sections
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--ftz=false;--prec-div=true;--prec-sqrt=true>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>")
endfunction()
