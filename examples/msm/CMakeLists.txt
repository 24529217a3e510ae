cmake_minimum_required(VERSION 3.24)
project(msm_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
add_executable(msm_example main.cc)
target_link_libraries(msm_example PRIVATE kernstamp::msm)
add_test(NAME msm_example COMMAND msm_example)
