cmake_minimum_required(VERSION 3.24)
project(trim_example LANGUAGES CXX)
find_package(kernstamp REQUIRED)
add_link_options(LINKER:--gc-sections)
set(PROGRAM main.cc CACHE STRING "main.cc, or model.cc for a GPU")

add_executable(stock ${PROGRAM})
target_compile_definitions(stock PRIVATE STOCK)
target_link_libraries(stock PRIVATE kernstamp::embedding_bag kernstamp::fill kernstamp::solve)

if(SEEN)  # the manifest that a run of `stock` wrote
  kernstamp_add_kernels(seen MANIFEST "${SEEN}")
  add_executable(trimmed ${PROGRAM})
  target_link_libraries(trimmed PRIVATE seen)
endif()
