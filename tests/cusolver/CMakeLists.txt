# The tests of dense and sparse systems run on the real libraries, and on stand-ins for them.
add_test_library(cusolver_sparse_tests sparse_test.cc)

add_test_program(handle_cache_test handle_cache_test.cc)

set(own "${runtime}/cusolver")
add_test_program(sparse_model_test sparse_stand_in.cc "${own}/csr.cc" "${own}/sparse.cc")
target_link_libraries(sparse_model_test PRIVATE cusolver_sparse_tests open_model)

if(KERNSTAMP_MANIFEST)
  return()
endif()
add_test_library(cusolver_dense_tests dense_test.cc)

add_library(emulated_packing OBJECT ../../templates/solve/packing.cu)
set_source_files_properties(../../templates/solve/packing.cu PROPERTIES LANGUAGE CXX)
target_compile_features(emulated_packing PRIVATE cxx_std_20)
target_include_directories(emulated_packing PRIVATE ../emulation "${runtime}" ${runtime_headers})
target_sources(solve_emulated_test PRIVATE dense_stand_in.cc "${own}/dense.cc")
target_link_libraries(solve_emulated_test PRIVATE cusolver_dense_tests emulated_packing)

if(TARGET kernstamp::cusolver)
  add_test_program(cusolver_test hardware_test.cc)
  target_link_libraries(cusolver_test PRIVATE
                        cusolver_dense_tests cusolver_sparse_tests solve_singular_rule solve_tester
                        kernstamp::cusolver)
endif()
