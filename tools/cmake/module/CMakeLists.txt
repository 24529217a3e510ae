# What `kernstamp pack` builds: the kernels of MANIFEST, with the families in FAMILY_DIRS, as the pack
# NAME in the shared object pack.so.
cmake_minimum_required(VERSION 3.24)
project(kernstamp_module LANGUAGES CXX)

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(${NAME} MANIFEST "${MANIFEST}" FAMILY_DIRS ${FAMILY_DIRS})

set(generated "${PROJECT_BINARY_DIR}/${NAME}_generated")
include("${generated}/sources.cmake")
list(TRANSFORM pack_declared REPLACE ".+" "&kernstamp::detail::pack_${NAME}::declaration_\\0, " OUTPUT_VARIABLE declarations)
list(JOIN declarations "" declarations)
configure_file(module.cc.in module.cc @ONLY)
add_library(kernstamp.module MODULE "${PROJECT_BINARY_DIR}/module.cc")
foreach(family IN LISTS pack_declared)
  target_sources(kernstamp.module PRIVATE "${generated}/${family}/declaration.cc")
endforeach()
set_target_properties(kernstamp.module PROPERTIES PREFIX "" OUTPUT_NAME pack CXX_VISIBILITY_PRESET hidden)
target_link_libraries(kernstamp.module PRIVATE ${NAME})
target_link_options(kernstamp.module PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
