include(../tools/cmake/Dependencies.cmake)
kernstamp_find_benchmark()

add_library(kernstamp_timing STATIC timing.cc)
_kernstamp_configure(kernstamp_timing)
target_link_libraries(kernstamp_timing PUBLIC kernstamp::core benchmark::benchmark)
if(KERNSTAMP_HAS_CUDA)
  target_sources(kernstamp_timing PRIVATE busy.cu)
  target_link_libraries(kernstamp_timing PUBLIC CUDA::cudart_static)
endif()

function(add_benchmark family)
  add_executable(${family}_bench ${ARGN})
  _kernstamp_configure(${family}_bench)
  set_target_properties(${family}_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  target_link_libraries(${family}_bench PRIVATE kernstamp::${family} kernstamp_timing)
endfunction()

add_benchmark(embedding_bag embedding_bag.cc)
