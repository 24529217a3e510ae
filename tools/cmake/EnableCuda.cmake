# Enables the CUDA language in the including directory, with the toolkit that was found.
if(CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # CMake's own "native" fails where there is no GPU.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE kernstamp_gpus RESULT_VARIABLE kernstamp_failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" kernstamp_gpus "${kernstamp_gpus}")
  list(TRANSFORM kernstamp_gpus REPLACE "\\." "")
  list(REMOVE_DUPLICATES kernstamp_gpus)
  if(kernstamp_failed OR NOT kernstamp_gpus)
    set(kernstamp_gpus 90-real 80-virtual)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${kernstamp_gpus}" CACHE STRING "CUDA architectures")
endif()
enable_language(CUDA)
