cmake_minimum_required(VERSION 3.24)
project(own_format_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(mine MANIFEST kernels.toml TESTS)

add_executable(own_format_example main.cc)
target_link_libraries(own_format_example PRIVATE mine kernstamp::embedding_bag)
add_test(NAME own_format_example COMMAND own_format_example)
