# These also run on the emulated GPU.
add_test_library(msm_anywhere sums_test.cc)

add_family_tests(msm api_test.cc c_test.cc encodings_test.cc)
target_link_libraries(msm_test PRIVATE msm_anywhere kernstamp::c)

# A pack of its own, left out of the builds that replace the shipped manifest to be quick.
if(NOT KERNSTAMP_MANIFEST)
  kernstamp_add_kernels(curves MANIFEST curves.toml)
  target_sources(msm_test PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/curves_generated/msm/cases.cc")
  kernstamp_add_kernels(grumpkin MANIFEST encodings.toml)
  target_link_libraries(msm_test PRIVATE curves grumpkin)
  set_source_files_properties(encodings_test.cc PROPERTIES COMPILE_DEFINITIONS KERNSTAMP_TEST_CURVES)
endif()

add_emulated_test(msm emulated_msm msm_anywhere kernstamp_model)
