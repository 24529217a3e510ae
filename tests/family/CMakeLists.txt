# The examples' families are built here too, so that their CUDA kernels meet a GPU and its sanitizer.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(examples "${PROJECT_SOURCE_DIR}/examples")
set(by_hand "${PROJECT_SOURCE_DIR}/tests/released/a92e77e/new_family")
kernstamp_add_kernels(by_hand MANIFEST "${by_hand}/kernels.toml" FAMILY_DIRS "${by_hand}")
kernstamp_add_kernels(blend MANIFEST blend.toml FAMILY_DIRS blend)
add_test_program(family_test declared_test.cc plan_test.cc)
target_link_libraries(family_test PRIVATE blend by_hand)

kernstamp_add_kernels(examples MANIFEST examples.toml FAMILY_DIRS "${examples}/new_family" "${examples}/ntt")
set(cases "${CMAKE_CURRENT_BINARY_DIR}/examples_generated")
add_test_program(examples_test "${examples}/new_family/row_norm/tester.cc" "${cases}/row_norm/cases.cc"
                 "${examples}/ntt/ntt/tester.cc" "${cases}/ntt/cases.cc")
target_link_libraries(examples_test PRIVATE examples)

if(NOT KERNSTAMP_MANIFEST)
  add_emulated_pack(emulated_blend blend blend blend.toml "${CMAKE_CURRENT_SOURCE_DIR}/blend")
  add_test_program(family_emulated_test emulated_test.cc blend/reference.cc)
  target_include_directories(family_emulated_test PRIVATE .)
  target_link_libraries(family_emulated_test PRIVATE emulated_blend kernstamp_model)
endif()
