include(../tools/cmake/Dependencies.cmake)
kernstamp_find_googletest()
set(runtime "${PROJECT_SOURCE_DIR}/runtime")

add_library(kernstamp_testing STATIC "${runtime}/testing/cases.cc" "${runtime}/testing/rig.cc")
_kernstamp_configure(kernstamp_testing)
target_include_directories(kernstamp_testing PUBLIC "${runtime}" .)
target_link_libraries(kernstamp_testing PUBLIC kernstamp::kernstamp GTest::gtest_main)
if(KERNSTAMP_HAS_CUDA)
  target_link_libraries(kernstamp_testing PUBLIC CUDA::cudart_static)
endif()

# Every test program lands in bin/, where the scripts in tools/ look for them.
function(add_test_program name)
  add_executable(${name} ${ARGN})
  _kernstamp_configure(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  target_link_libraries(${name} PRIVATE kernstamp_testing)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# A family's own tests, and its tester over the case list of the shipped kernels.
function(add_family_tests family)
  file(GLOB tester CONFIGURE_DEPENDS "${runtime}/${family}/testing/*.cc")
  file(GLOB cases "${KERNSTAMP_SHIPPED}/${family}/cases.cc")
  add_library(${family}_tester OBJECT ${tester})
  _kernstamp_configure(${family}_tester)
  target_link_libraries(${family}_tester PRIVATE kernstamp_testing)
  add_test_program(${family}_test ${ARGN} ${cases})
  target_link_libraries(${family}_test PRIVATE ${family}_tester)
endfunction()

add_subdirectory(core)
add_subdirectory(embedding_bag)
