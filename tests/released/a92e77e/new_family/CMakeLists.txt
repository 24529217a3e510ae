cmake_minimum_required(VERSION 3.24)
project(row_norm_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(own MANIFEST kernels.toml FAMILY_DIRS row_norm TESTS)

add_executable(row_norm_example main.cc)
target_link_libraries(row_norm_example PRIVATE own)
add_test(NAME row_norm_example COMMAND row_norm_example)
