add_library(kernstamp_model STATIC model.cc)
_kernstamp_configure(kernstamp_model)
target_link_libraries(kernstamp_model PUBLIC kernstamp_testing)

add_test_program(cuda_test owners_test.cc failures_test.cc hardware_test.cc)
target_link_libraries(cuda_test PRIVATE kernstamp_model)
if(KERNSTAMP_HAS_CUDA)
  target_sources(cuda_test PRIVATE faulty_kernel.cu)
endif()
