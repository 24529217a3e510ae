# Enables the CUDA language in the including directory, with the toolkit that was found.

# Gives the GPUs of this machine that can be built for, or else code that runs on every one.
function(_kernstamp_default_architectures result nvcc)
  set(least 75)
  # CMake's own "native" fails where there is no GPU.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present RESULT_VARIABLE failed ERROR_QUIET)
  if(failed OR KERNSTAMP_PORTABLE)  # tools/wheel builds for other machines
    set(present "")
  endif()
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  list(REMOVE_DUPLICATES present)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")

  set(chosen "")
  foreach(capability IN LISTS present)
    string(REPLACE "." "" architecture ${capability})
    set(gpu "kernstamp leaves out the GPU of compute capability ${capability}")
    if(architecture LESS least)
      message(STATUS "${gpu}: its kernels need 7.5 or later")
    elseif(NOT architecture IN_LIST known)
      message(STATUS "${gpu}, which this nvcc does not know; it runs an earlier GPU's PTX")
      list(APPEND chosen 80-virtual)
    else()
      list(APPEND chosen ${architecture})
    endif()
  endforeach()
  if(NOT chosen)
    # PTX from sm_75 would serve the rest too, but without asynchronous copies or the wider mma.
    set(chosen ${least}-real 80-virtual 90-real)
  endif()
  list(REMOVE_DUPLICATES chosen)
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()

# Left to itself, nvcc gives its host code to the g++ on the PATH.
function(_kernstamp_share_host_compiler nvcc)
  set(flags "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS} $ENV{NVCC_PREPEND_FLAGS} $ENV{NVCC_APPEND_FLAGS}")
  if(DEFINED CMAKE_CUDA_HOST_COMPILER OR DEFINED ENV{CUDAHOSTCXX} OR DEFINED ENV{NVCC_CCBIN}
     OR "${nvcc} ${flags}" MATCHES "-ccbin|--compiler-bindir")
    return()
  endif()
  string(REGEX MATCH "-allow-unsupported-compiler" allowed "${flags}")
  execute_process(COMMAND ${nvcc} -ccbin "${CMAKE_CXX_COMPILER}" ${allowed} -E -x cu /dev/null
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    message(WARNING "nvcc refuses ${CMAKE_CXX_COMPILER}, so it keeps its default host compiler; "
                    "CMAKE_CUDA_HOST_COMPILER names another. It said:\n ${complaint}")
  else()
    set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}" CACHE FILEPATH "nvcc's host compiler")
  endif()
endfunction()

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
  endif()
  set(kernstamp_nvcc "${CMAKE_CUDA_COMPILER}")
  if(NOT kernstamp_nvcc)
    separate_arguments(kernstamp_nvcc UNIX_COMMAND "$ENV{CUDACXX}")
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    _kernstamp_default_architectures(kernstamp_gpus "${kernstamp_nvcc}")
    set(CMAKE_CUDA_ARCHITECTURES "${kernstamp_gpus}" CACHE STRING "CUDA architectures")
  endif()
  _kernstamp_share_host_compiler("${kernstamp_nvcc}")
  enable_language(CUDA)
endif()

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# One major version's code calls functions that another's runtime lacks.
if(NOT CMAKE_CUDA_COMPILER_VERSION MATCHES "^${KERNSTAMP_CUDA_MAJOR}\\.")
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is version ${CMAKE_CUDA_COMPILER_VERSION}, but kernstamp "
                      "links CUDA ${KERNSTAMP_CUDA_MAJOR}; set CMAKE_CUDA_COMPILER and "
                      "CUDAToolkit_ROOT to one toolkit, and configure in an empty folder")
endif()
