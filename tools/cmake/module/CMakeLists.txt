# What `kernstamp pack` builds: the kernels of MANIFEST, as the pack NAME in the shared object pack.so.
cmake_minimum_required(VERSION 3.24)
project(kernstamp_module LANGUAGES CXX)

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(${NAME} MANIFEST "${MANIFEST}")

configure_file(module.cc.in module.cc @ONLY)
add_library(kernstamp.module MODULE "${PROJECT_BINARY_DIR}/module.cc")
set_target_properties(kernstamp.module PROPERTIES PREFIX "" OUTPUT_NAME pack CXX_VISIBILITY_PRESET hidden)
target_link_libraries(kernstamp.module PRIVATE ${NAME})
target_link_options(kernstamp.module PRIVATE -s LINKER:--exclude-libs,ALL LINKER:--no-undefined)
