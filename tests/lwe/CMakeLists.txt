# These also run on the emulated GPU.
add_test_library(lwe_anywhere arguments_test.cc results_test.cc ../heap.cc)
target_compile_definitions(lwe_anywhere PRIVATE "KERNSTAMP_CHECKOUT=\"${PROJECT_SOURCE_DIR}\"")

add_family_tests(lwe native_test.cc threads_test.cc)
target_link_libraries(lwe_test PRIVATE lwe_anywhere kernstamp::c)

add_emulated_test(lwe emulated_lwe lwe_anywhere open_model)
if(TARGET emulated_lwe)
  target_include_directories(emulated_lwe BEFORE PRIVATE emulation)
  target_compile_options(emulated_lwe PRIVATE -ftree-vectorize)
  target_sources(lwe_emulated_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/emulated_generated/lwe/cases.cc")
endif()
