cmake_minimum_required(VERSION 3.24)
project(specialize_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(mine MANIFEST kernels.toml TESTS)

add_executable(specialize_example main.cc)
target_link_libraries(specialize_example PRIVATE mine kernstamp::embedding_bag)
add_test(NAME specialize_example COMMAND specialize_example)
