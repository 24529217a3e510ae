cmake_minimum_required(VERSION 3.24)
project(lwe_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)

add_executable(lwe_example main.cc)
target_link_libraries(lwe_example PRIVATE kernstamp::lwe)
add_test(NAME lwe_example COMMAND lwe_example)
