add_family_tests(fill api_test.cc gpu_test.cc ../heap.cc)
target_link_libraries(fill_test PRIVATE kernstamp_model)

add_emulated_test(fill emulated_fill kernstamp_model)
