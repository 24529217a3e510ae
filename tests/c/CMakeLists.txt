add_test_program(c_test api_test.cc)
target_link_libraries(c_test PRIVATE kernstamp::c)
