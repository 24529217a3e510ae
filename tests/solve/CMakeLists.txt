# These also run on the emulated GPU.
add_test_library(solve_anywhere results_test.cc singular_test.cc)
add_test_library(solve_singular_rule singular_rule.cc)

add_family_tests(solve api_test.cc ../heap.cc)
target_link_libraries(solve_test PRIVATE solve_anywhere solve_singular_rule)

add_emulated_test(solve emulated_solve solve_anywhere solve_singular_rule open_model)
if(TARGET emulated_solve)
  target_sources(solve_emulated_test PRIVATE
                 "${CMAKE_CURRENT_BINARY_DIR}/emulated_generated/solve/cases.cc")
endif()
