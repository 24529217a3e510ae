# examples/new_family, built here too so that its CUDA kernels meet a GPU and its sanitizer.
set(example "${PROJECT_SOURCE_DIR}/examples/new_family")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
kernstamp_add_kernels(row_norm MANIFEST "${example}/kernels.toml" FAMILY_DIRS "${example}" TESTS)

add_test_program(family_test plan_test.cc)
target_link_libraries(family_test PRIVATE row_norm)
