# kernstamp_add_kernels(<name> MANIFEST <file>)
#
# Generates the manifest's kernels into the build tree and makes the static library <name>, whose
# header <name>_kernels.h declares kernstamp::packs::register_<name>.
function(kernstamp_add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MANIFEST" "")
  if(NOT arg_MANIFEST OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: kernstamp_add_kernels(<name> MANIFEST <file>)")
  endif()
  if(name STREQUAL "shipped")
    message(FATAL_ERROR "kernstamp_add_kernels: the name 'shipped' is kernstamp's own")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  _kernstamp_generate(${name} "${arg_MANIFEST}" "${folder}")
  include("${folder}/sources.cmake")

  # An archive needs a member even when the manifest names no kernel.
  file(CONFIGURE OUTPUT "${folder}.cc" CONTENT "#include \"${name}_kernels.h\"\n")
  add_library(${name} STATIC "${folder}.cc")
  _kernstamp_configure(${name})
  target_include_directories(${name} PUBLIC "${folder}")
  target_link_libraries(${name} PUBLIC kernstamp::core)
  foreach(family IN LISTS pack_families)
    _kernstamp_add_family_sources(${name} "${folder}" ${family})
    target_link_libraries(${name} PUBLIC kernstamp::${family})
  endforeach()
endfunction()

# The list of sources is an output, so this runs at configure time, and again whenever an input
# changes. Unchanged files keep their times, and are not compiled again.
function(_kernstamp_generate name manifest folder)
  cmake_path(ABSOLUTE_PATH manifest)
  cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../..")
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS "${root}codegen/*.py" "${root}templates/*.j2")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manifest}" ${inputs})
  find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" "${root}tools/generate" --manifest "${manifest}"
            --out "${folder}" "--name=${name}"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    message(FATAL_ERROR " ${complaint}")  # the space stops CMake from wrapping it
  endif()
endfunction()

# Adds one family's generated table, and its kernels for the targets that this build has.
function(_kernstamp_add_family_sources library folder family)
  include("${folder}/sources.cmake")
  foreach(target IN ITEMS scalar avx2 cuda)
    set(${target} ${pack_${family}_${target}})
    list(TRANSFORM ${target} PREPEND "${folder}/")
  endforeach()
  target_sources(${library} PRIVATE "${folder}/${family}/table.cc" ${scalar})
  if(KERNSTAMP_HAS_AVX2 AND avx2)
    target_sources(${library} PRIVATE ${avx2})
    set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  endif()
  if(KERNSTAMP_HAS_CUDA AND cuda)
    if(NOT CMAKE_CUDA_COMPILER_LOADED)
      message(FATAL_ERROR "${library} has CUDA kernels: before adding kernstamp, "
                          "include(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Targets.cmake)")
    endif()
    target_sources(${library} PRIVATE ${cuda})
  endif()
endfunction()

# The numeric contract rests on these flags: nothing is fused or reordered unless the source says so.
function(_kernstamp_configure library)
  set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_RUNTIME_LIBRARY Static)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know that nvcc has C++20
    target_compile_options(${library} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    set_target_properties(${library} PROPERTIES CUDA_STANDARD 20)
  endif()
  target_compile_options(${library} PRIVATE
    "$<$<CONFIG:>:-O3>"  # a project that sets no build type still wants fast kernels
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-fast-math;-ffp-contract=off>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xfatbin=-compress-all>")
endfunction()
