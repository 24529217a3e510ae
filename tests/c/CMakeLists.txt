add_test_program(c_test api_test.cc embedding_bag_test.cc)
target_link_libraries(c_test PRIVATE kernstamp::c)
