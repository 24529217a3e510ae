# kernstamp::cusolver is no part of kernstamp::kernstamp: the libraries that it needs are 952 MiB.
if(NOT (KERNSTAMP_HAS_CUDA AND TARGET CUDA::cusolver AND TARGET CUDA::cublas AND TARGET CUDA::cusparse))
  return()
endif()

set(sources csr.cc dense.cc dense_cusolver.cc libraries.cc sparse.cc sparse_cusolver.cc)
list(TRANSFORM sources PREPEND cusolver/)
add_library(kernstamp_cusolver STATIC ${sources} ../templates/solve/packing.cu)
_kernstamp_configure(kernstamp_cusolver)
_kernstamp_publish(cusolver)
target_link_libraries(kernstamp_cusolver PUBLIC kernstamp::solve
                      CUDA::cusolver CUDA::cublas CUDA::cusparse CUDA::cudart_static)
if(NOT KERNSTAMP_INSTALL)
  set_target_properties(kernstamp_cusolver PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
