cmake_minimum_required(VERSION 3.24)
project(c_example LANGUAGES C)
enable_testing()

find_package(kernstamp REQUIRED)
add_executable(c_example main.c)
target_link_libraries(c_example PRIVATE kernstamp::c)
add_test(NAME c_example COMMAND c_example)
