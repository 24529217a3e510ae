# The C interface: kernstamp::c is static, and kernstamp::c_shared is libkernstamp.so.
add_library(kernstamp_c_objects OBJECT
            core.cc cuda.cc embedding_bag.cc fill.cc lwe.cc msm.cc solve.cc training.cc)
_kernstamp_configure(kernstamp_c_objects)
target_include_directories(kernstamp_c_objects PRIVATE include ../../runtime)
target_compile_definitions(kernstamp_c_objects PRIVATE "KERNSTAMP_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(kernstamp_c_objects PRIVATE kernstamp::kernstamp)

add_library(kernstamp_c STATIC $<TARGET_OBJECTS:kernstamp_c_objects>)
add_library(kernstamp_c_shared SHARED $<TARGET_OBJECTS:kernstamp_c_objects>)
foreach(name IN ITEMS c c_shared)
  _kernstamp_configure(kernstamp_${name})
  _kernstamp_publish(${name})
  target_include_directories(kernstamp_${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                             "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_link_libraries(kernstamp_${name} PRIVATE kernstamp::kernstamp)
endforeach()
list(APPEND kernstamp_libraries kernstamp_c)

if(TARGET kernstamp::table_file)
  add_library(kernstamp_c_table_file STATIC table_file.cc)
  _kernstamp_configure(kernstamp_c_table_file)
  _kernstamp_publish(c_table_file)
  target_link_libraries(kernstamp_c_table_file PUBLIC kernstamp::c PRIVATE kernstamp::table_file)
  target_sources(kernstamp_c_shared PRIVATE $<TARGET_OBJECTS:kernstamp_c_table_file>)
  target_link_libraries(kernstamp_c_shared PRIVATE kernstamp::table_file)
  list(APPEND kernstamp_libraries kernstamp_c_table_file)
  if(NOT KERNSTAMP_INSTALL)
    set_target_properties(kernstamp_c_table_file PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()
set(kernstamp_libraries ${kernstamp_libraries} PARENT_SCOPE)

# A project with no C++ of its own links with the C compiler, which leaves these out.
set(kernstamp_cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER kernstamp_cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
foreach(library IN LISTS kernstamp_cxx_runtime)
  target_link_libraries(kernstamp_c INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()
set(kernstamp_system_libraries ${kernstamp_system_libraries} ${kernstamp_cxx_runtime} PARENT_SCOPE)

set(exports "${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_target_properties(kernstamp_c_shared PROPERTIES
  OUTPUT_NAME kernstamp SOVERSION 0 LINK_DEPENDS "${exports}")
target_link_options(kernstamp_c_shared PRIVATE "LINKER:--version-script=${exports}")
if(NOT KERNSTAMP_INSTALL)
  set_target_properties(kernstamp_c_objects kernstamp_c kernstamp_c_shared PROPERTIES
                        EXCLUDE_FROM_ALL ON)
endif()
