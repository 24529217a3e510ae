add_family_tests(embedding_bag
  arguments_test.cc faults_test.cc gpu_test.cc quantize_test.cc results_test.cc)

# A pack of its own, left out of the builds that replace the shipped manifest to be quick.
if(NOT KERNSTAMP_MANIFEST)
  kernstamp_add_kernels(schedules MANIFEST schedules.toml)
  target_sources(embedding_bag_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/schedules_generated/embedding_bag/cases.cc")
  target_link_libraries(embedding_bag_test PRIVATE schedules)
endif()

# Alone in its program, since it replaces operator new.
add_test_program(embedding_bag_heap_test heap_test.cc)

# Code for an old GPU only, with no PTX, to see the error that a newer one gives.
if(KERNSTAMP_HAS_CUDA)
  kernstamp_add_kernels(old_gpu MANIFEST old_gpu.toml)
  set_target_properties(old_gpu PROPERTIES CUDA_ARCHITECTURES 75-real)
  target_link_libraries(embedding_bag_test PRIVATE old_gpu)
endif()

# The CUDA kernels on emulated warps. The quick builds leave them out: ASan cannot follow the lanes.
if(NOT KERNSTAMP_MANIFEST)
  set(pack "${CMAKE_CURRENT_BINARY_DIR}/emulated_generated")
  _kernstamp_generate(emulated emulated.toml "${pack}")
  include("${pack}/sources.cmake")
  list(TRANSFORM pack_embedding_bag_cuda PREPEND "${pack}/")
  set_source_files_properties(${pack_embedding_bag_cuda} PROPERTIES LANGUAGE CXX)
  add_library(emulated OBJECT ../emulation/warp.cc "${pack}/embedding_bag/table.cc" ${pack_embedding_bag_cuda})
  target_compile_features(emulated PRIVATE cxx_std_20)
  target_compile_options(emulated PRIVATE -O1 -ffp-contract=off)
  target_compile_definitions(emulated PRIVATE KERNSTAMP_HAS_CUDA=1)
  target_include_directories(emulated PRIVATE ../emulation "${runtime}/include" PUBLIC "${pack}")
  add_test_program(embedding_bag_emulated_test emulated_test.cc)
  target_link_libraries(embedding_bag_emulated_test PRIVATE emulated embedding_bag_tester)
endif()
