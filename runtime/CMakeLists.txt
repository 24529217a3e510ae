set(kernstamp_libraries "")  # the static ones, each after those that it needs

# Gives the library kernstamp_<name> its public name.
macro(_kernstamp_publish name)
  add_library(kernstamp::${name} ALIAS kernstamp_${name})
  set_target_properties(kernstamp_${name} PROPERTIES EXPORT_NAME ${name} UNITY_BUILD OFF)
  target_include_directories(kernstamp_${name} PRIVATE "${PROJECT_SOURCE_DIR}/runtime")
endmacro()

# This is a file of its own, so that an edit to a kernel compiles no more of the core.
file(CONFIGURE OUTPUT digest.cc CONTENT [[
#include "core/digest.h"
const char* const kernstamp::detail::kSourceDigest = "@KERNSTAMP_SOURCE_DIGEST@";
]])
add_library(kernstamp_core STATIC "${CMAKE_CURRENT_BINARY_DIR}/digest.cc"
  core/checks.cc core/choose.cc core/context.cc core/cpu.cc
  core/interrupt.cc core/placement.cc core/status.cc core/team.cc core/trace.cc
  core/trace_entries.cc core/trace_file.cc
  cuda/gpu.cc cuda/memory.cc cuda/open.cc cuda/queue.cc cuda/stream.cc cuda/stream_set.cc
  cuda/uploads.cc cuda/workspace.cc)
_kernstamp_configure(kernstamp_core)
_kernstamp_publish(core)
list(APPEND kernstamp_libraries kernstamp_core)
target_include_directories(kernstamp_core PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                           "$<BUILD_INTERFACE:${KERNSTAMP_SHIPPED}>"
                           "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(kernstamp_core PUBLIC cxx_std_20)
target_compile_definitions(kernstamp_core PUBLIC ${KERNSTAMP_TARGET_DEFINITIONS})
if(KERNSTAMP_HAS_CUDA)
  target_sources(kernstamp_core PRIVATE cuda/runtime_driver.cc)
  target_link_libraries(kernstamp_core PRIVATE CUDA::cudart_static)
else()
  target_sources(kernstamp_core PRIVATE cuda/no_driver.cc)
endif()

add_library(kernstamp INTERFACE)
add_library(kernstamp::kernstamp ALIAS kernstamp)

# Each family is one library, of its shipped kernels and its hand-written sources.
function(_kernstamp_add_family name)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "SOURCES;CUDA_SOURCES;NO_CUDA_SOURCES")
  kernstamp_add_kernels(kernstamp_${name} GENERATED "${KERNSTAMP_SHIPPED}" _AS_FAMILY ${name})
  _kernstamp_publish(${name})
  if(KERNSTAMP_HAS_CUDA)
    list(APPEND own_SOURCES ${own_CUDA_SOURCES})
  else()
    list(APPEND own_SOURCES ${own_NO_CUDA_SOURCES})
  endif()
  list(TRANSFORM own_SOURCES PREPEND ${name}/)
  target_sources(kernstamp_${name} PRIVATE ${own_SOURCES} "${KERNSTAMP_SHIPPED}/${name}/register.cc")
  target_link_libraries(kernstamp INTERFACE kernstamp::${name})
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT KERNSTAMP_INSTALL)  # then built only if something links it
    set_target_properties(kernstamp_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  set(kernstamp_libraries ${kernstamp_libraries} kernstamp_${name} PARENT_SCOPE)
endfunction()

_kernstamp_add_family(embedding_bag
  SOURCES faults.cc format.cc gpu.cc group.cc group_gpu.cc plan.cc plan_gpu.cc quantize.cc
          reference.cc staging.cc table_memory.cc threads.cc validate.cc
  CUDA_SOURCES group_kernel.cu ../../templates/embedding_bag/lengths.cu
  NO_CUDA_SOURCES no_cuda.cc)
_kernstamp_add_family(fill SOURCES plan.cc reference.cc validate.cc)
_kernstamp_add_family(solve SOURCES plan.cc reference.cc validate.cc)
_kernstamp_add_family(lwe
  SOURCES gpu.cc indices.cc parameters.cc plain_key.cc plan.cc reference.cc validate.cc)
_kernstamp_add_family(msm SOURCES cpu.cc gpu.cc plan.cc points.cc schedule.cc
                      CUDA_SOURCES ../../templates/msm/sort.cu)

# Every program links these, and -O3 would double their size for no time that shows.
function(_kernstamp_optimise library level)
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
  set_source_files_properties(${ARGN} TARGET_DIRECTORY kernstamp_${library}
                              PROPERTIES COMPILE_OPTIONS "$<$<OR:$<CONFIG:>,$<CONFIG:Release>>:${level}>")
endfunction()
_kernstamp_optimise(core -Os core/choose.cc core/context.cc core/status.cc core/trace.cc
                    core/trace_entries.cc core/trace_file.cc)
_kernstamp_optimise(solve -O2 solve/reference.cc)
_kernstamp_optimise(solve -Os solve/plan.cc solve/validate.cc)

# The runtime is linked by name, since OpenMP::OpenMP_CXX does not exist in a project of C alone.
if(KERNSTAMP_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
set(kernstamp_openmp "")
if(KERNSTAMP_OPENMP AND OpenMP_CXX_FOUND)
  set(kernstamp_openmp ${OpenMP_CXX_LIB_NAMES})
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # whose runtime is on the linker's own path
    set(kernstamp_openmp ${OpenMP_CXX_LIBRARIES})
  endif()
  foreach(library IN ITEMS kernstamp_embedding_bag kernstamp_msm)
    target_compile_options(${library} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:SHELL:${OpenMP_CXX_FLAGS}>")
    target_link_libraries(${library} PRIVATE ${kernstamp_openmp})
  endforeach()
endif()

include(cusolver/Library.cmake)

set(kernstamp_libraries ${kernstamp_libraries} PARENT_SCOPE)
set(kernstamp_system_libraries ${kernstamp_openmp} PARENT_SCOPE)
