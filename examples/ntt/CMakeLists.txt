cmake_minimum_required(VERSION 3.24)
project(ntt_example LANGUAGES CXX)
enable_testing()

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(transforms MANIFEST kernels.toml FAMILY_DIRS ntt TESTS)
