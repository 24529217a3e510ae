# A user's project, as test_build.py builds it: the kernels reach the program through another
# static library, with link-time optimisation and unused sections dropped. Its flags bend
# floating-point arithmetic in every way, and none may reach a result.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES C CXX)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-ffunction-sections -fdata-sections)
add_compile_options(-ffast-math -fcx-limited-range -fsingle-precision-constant -mfpmath=387)
add_link_options(-Wl,--gc-sections)

set(KERNSTAMP_CUDA OFF CACHE STRING "")
set(KERNSTAMP_MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/base.toml" CACHE FILEPATH "")
add_subdirectory(kernstamp EXCLUDE_FROM_ALL)
kernstamp_add_kernels(mine MANIFEST mine.toml)

add_library(middle STATIC middle.cc)
target_link_libraries(middle PRIVATE mine kernstamp::embedding_bag)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE middle)
add_executable(readme readme.cc)
target_link_libraries(readme PRIVATE kernstamp::embedding_bag)
add_executable(numbers numbers.cc)
target_link_libraries(numbers PRIVATE kernstamp::embedding_bag kernstamp::solve)
add_executable(in_c in_c.c)
target_link_libraries(in_c PRIVATE kernstamp::c_shared)
