add_test_program(process_test calls.cc interrupt_test.cc stack_test.cc threads_test.cc)
