set(kernstamp_libraries "")  # the static ones, each after those that it needs

# Gives the library kernstamp_<name> its public name.
macro(_kernstamp_publish name)
  add_library(kernstamp::${name} ALIAS kernstamp_${name})
  set_target_properties(kernstamp_${name} PROPERTIES EXPORT_NAME ${name} UNITY_BUILD OFF)
  target_include_directories(kernstamp_${name} PRIVATE "${PROJECT_SOURCE_DIR}/runtime")
endmacro()

# Adds the files that sources.txt gives to kernstamp_<name>.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS sources.txt)
function(_kernstamp_add_sources name)
  set(holding always no_cuda)
  if(KERNSTAMP_HAS_CUDA)
    set(holding always cuda)
  endif()
  set(sources "")
  file(STRINGS sources.txt lines REGEX "^${name} ")
  foreach(line IN LISTS lines)
    string(REGEX MATCHALL "[^ ]+" level "${line}")
    list(POP_FRONT level library when pattern)
    string(REPLACE "/*" "/[!.]*" visible "${pattern}")  # An editor's hidden copy is no source.
    _kernstamp_glob(files "${PROJECT_SOURCE_DIR}" "${visible}")
    if(NOT files)
      message(FATAL_ERROR "${CMAKE_CURRENT_SOURCE_DIR}/sources.txt: no file matches ${pattern}")
    endif()
    list(REMOVE_ITEM sources ${files})
    if(when IN_LIST holding)
      list(APPEND sources ${files})
      set_source_files_properties(${files} TARGET_DIRECTORY kernstamp_${name} PROPERTIES
                                  COMPILE_OPTIONS "$<$<OR:$<CONFIG:>,$<CONFIG:Release>>:${level}>")
    endif()
  endforeach()
  target_sources(kernstamp_${name} PRIVATE ${sources})
endfunction()

configure_file(core/digest.cc.in digest.cc @ONLY)
add_library(kernstamp_core STATIC "${CMAKE_CURRENT_BINARY_DIR}/digest.cc")
_kernstamp_add_sources(core)
_kernstamp_configure(kernstamp_core)
_kernstamp_publish(core)
list(APPEND kernstamp_libraries kernstamp_core)
target_include_directories(kernstamp_core PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                           "$<BUILD_INTERFACE:${KERNSTAMP_SHIPPED}>"
                           "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(kernstamp_core PUBLIC cxx_std_20)
target_compile_definitions(kernstamp_core PUBLIC ${KERNSTAMP_TARGET_DEFINITIONS})
if(KERNSTAMP_HAS_CUDA)
  target_link_libraries(kernstamp_core PRIVATE CUDA::cudart_static)
endif()

# CUB's sort is slow to compile, so only the families that need it link it.
add_library(kernstamp_sort STATIC)
_kernstamp_add_sources(sort)
_kernstamp_configure(kernstamp_sort)
_kernstamp_publish(sort)
target_link_libraries(kernstamp_sort PUBLIC kernstamp::core)
list(APPEND kernstamp_libraries kernstamp_sort)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT KERNSTAMP_INSTALL)
  set_target_properties(kernstamp_sort PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_library(kernstamp INTERFACE)
add_library(kernstamp::kernstamp ALIAS kernstamp)

# Each family is one library, of its shipped kernels and its hand-written sources.
function(_kernstamp_add_family name)
  kernstamp_add_kernels(kernstamp_${name} GENERATED "${KERNSTAMP_SHIPPED}" _AS_FAMILY ${name})
  _kernstamp_publish(${name})
  _kernstamp_add_sources(${name})
  target_sources(kernstamp_${name} PRIVATE "${KERNSTAMP_SHIPPED}/${name}/register.cc")
  foreach(target IN LISTS pack_targets)  # The runtime has some loops for each target.
    string(TOUPPER KERNSTAMP_HAS_${target} is_built)
    if(${is_built} AND runtime_${name}_${target})
      list(TRANSFORM runtime_${name}_${target} PREPEND "${KERNSTAMP_SHIPPED}/" OUTPUT_VARIABLE files)
      target_sources(kernstamp_${name} PRIVATE ${files})
      set_source_files_properties(${files} TARGET_DIRECTORY kernstamp_${name} PROPERTIES
                                  COMPILE_OPTIONS "${target_${target}_flags}")
    endif()
  endforeach()
  target_link_libraries(kernstamp INTERFACE kernstamp::${name})
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT KERNSTAMP_INSTALL)  # then built only if something links it
    set_target_properties(kernstamp_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  set(kernstamp_libraries ${kernstamp_libraries} kernstamp_${name} PARENT_SCOPE)
endfunction()

foreach(family IN ITEMS embedding_bag fill solve lwe msm training)
  _kernstamp_add_family(${family})
endforeach()
target_link_libraries(kernstamp_training PUBLIC kernstamp::embedding_bag PRIVATE kernstamp::sort)

# The runtime is linked by name, since OpenMP::OpenMP_CXX does not exist in a project of C alone.
if(KERNSTAMP_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
set(kernstamp_openmp "")
if(KERNSTAMP_OPENMP AND OpenMP_CXX_FOUND)
  set(kernstamp_openmp ${OpenMP_CXX_LIB_NAMES})
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # whose runtime is on the linker's own path
    set(kernstamp_openmp ${OpenMP_CXX_LIBRARIES})
  endif()
  foreach(library IN ITEMS kernstamp_embedding_bag kernstamp_lwe kernstamp_msm kernstamp_solve
                           kernstamp_training)
    target_compile_options(${library} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:SHELL:${OpenMP_CXX_FLAGS}>")
    target_link_libraries(${library} PRIVATE ${kernstamp_openmp})
  endforeach()
endif()

# The Python package judges table files by these rules too, with or without kernstamp::table_file.
add_library(kernstamp_table_rules OBJECT EXCLUDE_FROM_ALL table_file/rules.cc)
_kernstamp_configure(kernstamp_table_rules)
target_compile_options(kernstamp_table_rules PRIVATE "$<$<OR:$<CONFIG:>,$<CONFIG:Release>>:-Os>")
target_include_directories(kernstamp_table_rules PRIVATE .)
target_link_libraries(kernstamp_table_rules PRIVATE kernstamp::core)

include(cusolver/Library.cmake)
include(table_file/Library.cmake)

set(kernstamp_libraries ${kernstamp_libraries} PARENT_SCOPE)
set(kernstamp_system_libraries ${kernstamp_openmp} PARENT_SCOPE)
