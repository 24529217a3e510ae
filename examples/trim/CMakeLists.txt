cmake_minimum_required(VERSION 3.24)
project(trim_example LANGUAGES CXX)
find_package(kernstamp REQUIRED)
add_link_options(LINKER:--gc-sections)

add_executable(stock main.cc)
target_compile_definitions(stock PRIVATE STOCK)
target_link_libraries(stock PRIVATE kernstamp::embedding_bag kernstamp::fill kernstamp::solve)

if(SEEN)  # the manifest that a run of `stock` wrote
  kernstamp_add_kernels(seen MANIFEST "${SEEN}")
  add_executable(trimmed main.cc)
  target_link_libraries(trimmed PRIVATE seen)
endif()
