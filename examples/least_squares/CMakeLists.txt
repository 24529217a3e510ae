cmake_minimum_required(VERSION 3.24)
project(least_squares CXX)

find_package(kernstamp REQUIRED)

add_executable(least_squares main.cc)
target_link_libraries(least_squares PRIVATE kernstamp::solve)

enable_testing()
add_test(NAME least_squares COMMAND least_squares)
