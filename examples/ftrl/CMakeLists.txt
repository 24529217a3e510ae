cmake_minimum_required(VERSION 3.24)
project(ftrl_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(ftrl MANIFEST kernels.toml TESTS)

add_executable(ftrl_example main.cc)
target_link_libraries(ftrl_example PRIVATE ftrl kernstamp::embedding_bag kernstamp::training)
add_test(NAME ftrl_example COMMAND ftrl_example)
