function(add_runtime_library name)
  add_library(kernstamp_${name} STATIC ${ARGN})
  add_library(kernstamp::${name} ALIAS kernstamp_${name})
  _kernstamp_configure(kernstamp_${name})
  target_include_directories(kernstamp_${name} PRIVATE .)
endfunction()

add_runtime_library(core
  core/checks.cc core/choose.cc core/context.cc core/cpu.cc core/status.cc
  cuda/gpu.cc cuda/memory.cc cuda/queue.cc cuda/stream.cc cuda/stream_set.cc)
target_include_directories(kernstamp_core PUBLIC include)
target_compile_features(kernstamp_core PUBLIC cxx_std_20)
target_compile_definitions(kernstamp_core PUBLIC
  KERNSTAMP_HAS_AVX2=${KERNSTAMP_HAS_AVX2} KERNSTAMP_HAS_CUDA=${KERNSTAMP_HAS_CUDA})
if(KERNSTAMP_HAS_CUDA)
  target_sources(kernstamp_core PRIVATE cuda/runtime_driver.cc)
  target_link_libraries(kernstamp_core PRIVATE CUDA::cudart_static)
else()
  target_sources(kernstamp_core PRIVATE cuda/no_driver.cc)
endif()

set(shipped "${PROJECT_SOURCE_DIR}/generated")
if(KERNSTAMP_MANIFEST)
  set(shipped "${PROJECT_BINARY_DIR}/generated")
  _kernstamp_generate(shipped "${KERNSTAMP_MANIFEST}" "${shipped}")
endif()
set(KERNSTAMP_SHIPPED "${shipped}" CACHE INTERNAL "")
include("${shipped}/sources.cmake")

add_library(kernstamp INTERFACE)
add_library(kernstamp::kernstamp ALIAS kernstamp)

# One library a family: its hand-written sources, and the shipped kernels.
function(add_family name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CUDA_SOURCES")
  if(KERNSTAMP_HAS_CUDA)
    list(APPEND arg_SOURCES ${arg_CUDA_SOURCES})
  endif()
  list(TRANSFORM arg_SOURCES PREPEND ${name}/)
  add_runtime_library(${name} ${arg_SOURCES})
  target_link_libraries(kernstamp_${name} PUBLIC kernstamp::core)
  target_link_libraries(kernstamp INTERFACE kernstamp::${name})
  target_include_directories(kernstamp_${name} PRIVATE "${shipped}")
  if(name IN_LIST pack_families)
    _kernstamp_add_family_sources(kernstamp_${name} "${shipped}" ${name})
  else()
    # KERNSTAMP_MANIFEST names none of this family, so register_kernels adds the reference alone.
    set_source_files_properties(${name}/register.cc PROPERTIES
                                COMPILE_DEFINITIONS KERNSTAMP_NO_SHIPPED_KERNELS)
  endif()
endfunction()

add_family(embedding_bag
  SOURCES faults.cc format.cc group.cc plan.cc quantize.cc reference.cc register.cc staging.cc
          table_memory.cc threads.cc validate.cc
  CUDA_SOURCES lengths.cu)
find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(kernstamp_embedding_bag PRIVATE OpenMP::OpenMP_CXX)
endif()

add_family(fill SOURCES plan.cc reference.cc register.cc validate.cc)
