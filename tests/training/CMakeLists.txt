# These also run on the emulated GPU.
add_test_library(training_anywhere bags_test.cc updates_test.cc)

add_family_tests(training arguments_test.cc c_test.cc)
target_link_libraries(training_test PRIVATE training_anywhere kernstamp::c)

# A pack of its own, left out of the builds that replace the shipped manifest to be quick.
if(NOT KERNSTAMP_MANIFEST)
  kernstamp_add_kernels(declared_optimizer MANIFEST declared.toml)
  target_sources(training_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/declared_optimizer_generated/training/cases.cc")
  target_link_libraries(training_test PRIVATE declared_optimizer)
endif()

# Without CUDA, the library's stand-in for sum_lengths cannot be replaced by itself.
if(KERNSTAMP_HAS_CUDA)
  add_emulated_test(training emulated_training training_anywhere open_model)
endif()
if(TARGET emulated_training)
  set(helpers gradients.cu sorting.cu)
  list(TRANSFORM helpers PREPEND "${PROJECT_SOURCE_DIR}/templates/training/")
  set_source_files_properties(${helpers} PROPERTIES LANGUAGE CXX)
  target_sources(emulated_training PRIVATE ${helpers})
  target_include_directories(emulated_training PRIVATE "${runtime}")
  target_sources(training_emulated_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/emulated_generated/training/cases.cc")
endif()
