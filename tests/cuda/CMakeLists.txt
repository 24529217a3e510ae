add_library(kernstamp_model STATIC model.cc)
configure_test_code(kernstamp_model)

add_test_library(open_model open_model.cc)
target_link_libraries(open_model PUBLIC kernstamp_model)

add_test_program(cuda_test owners_test.cc failures_test.cc hardware_test.cc)
target_link_libraries(cuda_test PRIVATE kernstamp_model)
if(KERNSTAMP_HAS_CUDA)
  target_sources(cuda_test PRIVATE faulty_kernel.cu)
endif()
