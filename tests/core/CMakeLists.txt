add_test_program(core_test choose_test.cc cpu_test.cc status_test.cc trace_test.cc)
