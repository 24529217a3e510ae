# What `kernstamp tune` builds: the candidates in MANIFEST, with their family's WORKLOAD. A
# relative path is that of a generated one.
cmake_minimum_required(VERSION 3.24)
project(kernstamp_timer LANGUAGES CXX)
cmake_path(SET testing NORMALIZE "${PROJECT_SOURCE_DIR}/../../../testing")

find_package(kernstamp REQUIRED)
kernstamp_add_kernels(candidates MANIFEST "${MANIFEST}" FAMILY_DIRS ${FAMILY_DIR})

file(CONFIGURE OUTPUT register.cc CONTENT [[
#include "candidates_kernels.h"
namespace kernstamp::detail {
Status register_candidates(const Context& context) { return packs::register_candidates(context); }
}
]])
cmake_path(ABSOLUTE_PATH WORKLOAD BASE_DIRECTORY "${PROJECT_BINARY_DIR}/candidates_generated")
_kernstamp_glob(sources "${testing}/tuning" "[!.]*.cc")
add_executable(timer "${WORKLOAD}" ${sources} "${testing}/placer.cc" "${PROJECT_BINARY_DIR}/register.cc")
_kernstamp_configure(timer)
target_include_directories(timer PRIVATE "${testing}/include" "${testing}/..")
target_compile_options(timer PRIVATE -O1)  # quicker to build; the kernels keep their own flags
target_link_libraries(timer PRIVATE candidates)
