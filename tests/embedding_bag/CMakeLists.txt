# These also run on the emulated GPU.
add_test_library(embedding_bag_anywhere
                 group_gpu_test.cc group_test.cc last_offset_test.cc long_bags_test.cc mask_test.cc
                 nan_rows_test.cc normalize_test.cc serving_test.cc trace_test.cc)

add_family_tests(embedding_bag
  arguments_test.cc copy_test.cc faults_test.cc gpu_test.cc group_cpu_test.cc quantize_test.cc
  results_test.cc skew_test.cc table_memory_test.cc table_sizes_test.cc targets.cc threads_test.cc
  trace_waits_test.cc)
target_link_libraries(embedding_bag_test PRIVATE embedding_bag_anywhere kernstamp_model)

# Packs of its own, left out of the builds that replace the shipped manifest to be quick.
if(NOT KERNSTAMP_MANIFEST)
  foreach(pack IN ITEMS schedules formats)
    kernstamp_add_kernels(${pack} MANIFEST ${pack}.toml)
    target_sources(embedding_bag_test PRIVATE
                   "${CMAKE_CURRENT_BINARY_DIR}/${pack}_generated/embedding_bag/cases.cc")
    target_link_libraries(embedding_bag_test PRIVATE ${pack})
  endforeach()
endif()

# Alone in its program, since it replaces operator new.
add_test_program(embedding_bag_heap_test heap_test.cc ../heap.cc)

# Code for an old GPU only, with no PTX, to see the error that a newer one gives.
if(KERNSTAMP_HAS_CUDA)
  kernstamp_add_kernels(old_gpu MANIFEST old_gpu.toml)
  set_target_properties(old_gpu PROPERTIES CUDA_ARCHITECTURES 75-real)
  target_link_libraries(embedding_bag_test PRIVATE old_gpu)
endif()

add_emulated_test(embedding_bag emulated embedding_bag_anywhere open_model)
if(TARGET emulated)
  set(helpers "${runtime}/embedding_bag/group_any.cu" "${runtime}/../templates/embedding_bag/copy.cu")
  set_source_files_properties(${helpers} PROPERTIES LANGUAGE CXX)
  target_sources(emulated PRIVATE ${helpers})
  target_include_directories(emulated PRIVATE "${runtime}")
  target_sources(embedding_bag_emulated_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/emulated_generated/embedding_bag/cases.cc")
endif()
