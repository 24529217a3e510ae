# Decides which kernel targets this build has: KERNSTAMP_HAS_AVX2 and KERNSTAMP_HAS_CUDA.

set(KERNSTAMP_CUDA AUTO CACHE STRING "Build CUDA kernels: AUTO, ON or OFF")
set_property(CACHE KERNSTAMP_CUDA PROPERTY STRINGS AUTO ON OFF)
string(TOUPPER "${KERNSTAMP_CUDA}" kernstamp_cuda)
if(NOT kernstamp_cuda MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "KERNSTAMP_CUDA is '${KERNSTAMP_CUDA}', but must be AUTO, ON or OFF")
endif()

set(kernstamp_has_cuda 0)
if(kernstamp_cuda)
  find_package(CUDAToolkit 12.8 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    set(kernstamp_has_cuda 1)
  elseif(NOT kernstamp_cuda STREQUAL "AUTO")
    message(FATAL_ERROR "KERNSTAMP_CUDA is ON, but no CUDA Toolkit 12.8 or later was found")
  endif()
endif()

if(kernstamp_has_cuda)
  include("${CMAKE_CURRENT_LIST_DIR}/EnableCuda.cmake")
endif()

set(kernstamp_has_avx2 0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(kernstamp_has_avx2 1)
endif()

set(KERNSTAMP_HAS_AVX2 ${kernstamp_has_avx2} CACHE INTERNAL "")
set(KERNSTAMP_HAS_CUDA ${kernstamp_has_cuda} CACHE INTERNAL "")
