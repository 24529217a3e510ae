# tools/demo configures this, and passes a manifest with the table's dim.
cmake_minimum_required(VERSION 3.24)
project(search LANGUAGES CXX)
set(SEARCH_MANIFEST "" CACHE FILEPATH "The specialisations to generate")

include(../../tools/cmake/Dependencies.cmake)
kernstamp_find_json()  # for kernstamp::table_file

# Of kernstamp's own kernels, build only the any-size ones that the program compares with.
set(KERNSTAMP_MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/any_size.toml" CACHE FILEPATH "")
add_subdirectory(../.. kernstamp EXCLUDE_FROM_ALL)
kernstamp_add_kernels(demo MANIFEST "${SEARCH_MANIFEST}")

add_executable(search main.cc)
target_link_libraries(search PRIVATE demo kernstamp::table_file)
