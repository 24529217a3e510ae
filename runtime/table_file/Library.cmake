# kernstamp::table_file is no part of kernstamp::kernstamp, since it needs nlohmann/json.
set(KERNSTAMP_TABLE_FILE AUTO CACHE STRING "Build kernstamp::table_file: AUTO, ON or OFF")
set_property(CACHE KERNSTAMP_TABLE_FILE PROPERTY STRINGS AUTO ON OFF)
string(TOUPPER "${KERNSTAMP_TABLE_FILE}" wanted)
if(NOT wanted MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "KERNSTAMP_TABLE_FILE is '${KERNSTAMP_TABLE_FILE}', but must be AUTO, ON or OFF")
elseif(NOT wanted)
  return()
endif()

if(NOT TARGET nlohmann_json::nlohmann_json)  # a parent project may bring its own
  find_package(nlohmann_json 3.10 QUIET)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  string(CONCAT obstacle "nlohmann/json 3.10 or later was not found; install it (on Debian, "
                         "nlohmann-json3-dev), or set nlohmann_json_ROOT")
  if(NOT wanted STREQUAL "AUTO")
    message(FATAL_ERROR "KERNSTAMP_TABLE_FILE is ON, but ${obstacle}")
  endif()
  message(STATUS "kernstamp::table_file is left out: ${obstacle}")
  return()
endif()

add_library(kernstamp_table_file STATIC table_file/json_header.cc table_file/table_file.cc)
_kernstamp_configure(kernstamp_table_file)
_kernstamp_publish(table_file)
target_sources(kernstamp_table_file PRIVATE $<TARGET_OBJECTS:kernstamp_table_rules>)
target_compile_options(kernstamp_table_file PRIVATE "$<$<OR:$<CONFIG:>,$<CONFIG:Release>>:-Os>")
target_link_libraries(kernstamp_table_file PUBLIC kernstamp::embedding_bag)
target_include_directories(kernstamp_table_file PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_LIST_DIR}/include>")
# It is headers alone. Linking its target would make every user of an install find it too.
target_include_directories(kernstamp_table_file SYSTEM PRIVATE
                           "$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>")
list(APPEND kernstamp_libraries kernstamp_table_file)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT KERNSTAMP_INSTALL)
  set_target_properties(kernstamp_table_file PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
