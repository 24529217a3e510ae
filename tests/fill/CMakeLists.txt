add_family_tests(fill api_test.cc gpu_test.cc heap.cc)
target_link_libraries(fill_test PRIVATE kernstamp_model)
