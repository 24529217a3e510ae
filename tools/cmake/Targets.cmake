# Decides which kernel targets this build has: KERNSTAMP_HAS_AVX2 and KERNSTAMP_HAS_CUDA.
include(CheckCXXSourceCompiles)

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR is the host's unless a toolchain file sets it.
# Only its own refusal counts, so that no other failure can drop the AVX2 kernels in silence.
function(_kernstamp_targets_x86_64 result)
  set(probe "${PROJECT_BINARY_DIR}/probes/x86_64.cc")
  file(WRITE "${probe}" "#ifndef __x86_64__\n#error another_architecture\n#endif\nint main() {}\n")
  try_compile(kernstamp_compiled "${PROJECT_BINARY_DIR}/probes" "${probe}" OUTPUT_VARIABLE output)
  if(output MATCHES "another_architecture")
    set(${result} 0 PARENT_SCOPE)
  else()
    set(${result} 1 PARENT_SCOPE)
  endif()
endfunction()

# Gives the reason why CUDA cannot be built, or nothing. Another architecture's compiler finds this
# machine's toolkit too, and cannot link it.
function(_kernstamp_cuda_obstacle result)
  set(${result} "" PARENT_SCOPE)
  if(NOT (CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE))
    set(${result} "no CUDA Toolkit 12.8 or later was found" PARENT_SCOPE)
    return()
  endif()
  set(CMAKE_REQUIRED_LIBRARIES CUDA::cudart_static)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles([[
    #include <cuda_runtime_api.h>
    int main() { return cudaGetLastError(); }]] kernstamp_links_cuda)
  if(NOT kernstamp_links_cuda)
    unset(kernstamp_links_cuda CACHE)  # so that the next run tries again
    set(${result} "${CMAKE_CXX_COMPILER} cannot link the CUDA runtime in ${CUDAToolkit_LIBRARY_DIR}"
        PARENT_SCOPE)
  endif()
endfunction()

set(KERNSTAMP_CUDA AUTO CACHE STRING "Build CUDA kernels: AUTO, ON or OFF")
set_property(CACHE KERNSTAMP_CUDA PROPERTY STRINGS AUTO ON OFF)
string(TOUPPER "${KERNSTAMP_CUDA}" kernstamp_cuda)
if(NOT kernstamp_cuda MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "KERNSTAMP_CUDA is '${KERNSTAMP_CUDA}', but must be AUTO, ON or OFF")
endif()

set(kernstamp_has_cuda 0)
if(kernstamp_cuda)
  find_package(CUDAToolkit 12.8 QUIET)
  _kernstamp_cuda_obstacle(kernstamp_obstacle)
  if(NOT kernstamp_obstacle)
    set(kernstamp_has_cuda 1)
    set(KERNSTAMP_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR} CACHE INTERNAL "")
    include("${CMAKE_CURRENT_LIST_DIR}/EnableCuda.cmake")
  elseif(kernstamp_cuda STREQUAL "AUTO")
    message(STATUS "kernstamp builds for the CPU alone: ${kernstamp_obstacle}")
  else()
    message(FATAL_ERROR "KERNSTAMP_CUDA is ON, but ${kernstamp_obstacle}")
  endif()
endif()

_kernstamp_targets_x86_64(kernstamp_has_avx2)
set(KERNSTAMP_HAS_AVX2 ${kernstamp_has_avx2} CACHE INTERNAL "")
set(KERNSTAMP_HAS_CUDA ${kernstamp_has_cuda} CACHE INTERNAL "")
