# Run both programs in the folder where save.py ran.
cmake_minimum_required(VERSION 3.24)
project(table_file_example LANGUAGES C CXX)

find_package(kernstamp REQUIRED COMPONENTS table_file)
add_executable(from_cpp main.cc)
target_link_libraries(from_cpp PRIVATE kernstamp::table_file)
add_executable(from_c main.c)
target_link_libraries(from_c PRIVATE kernstamp::c_table_file)
