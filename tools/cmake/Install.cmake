# Install rules, the package files and the CPack archive. Nothing installed names its prefix.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/kernstamp")
install(TARGETS kernstamp ${kernstamp_libraries} EXPORT kernstampTargets)
if(TARGET kernstamp_cusolver)
  install(TARGETS kernstamp_cusolver EXPORT kernstampTargets)
endif()
if(NOT SKBUILD)  # a wheel would hold a copy for each of its links
  install(TARGETS kernstamp_c_shared EXPORT kernstampTargets)
endif()
install(EXPORT kernstampTargets NAMESPACE kernstamp:: DESTINATION "${package_dir}")
install(DIRECTORY runtime/include/kernstamp bindings/c/include/kernstamp testing/include/kernstamp
        "${KERNSTAMP_SHIPPED}/kernstamp" TYPE INCLUDE PATTERN table_file.h EXCLUDE)
if(TARGET kernstamp_table_file)
  install(DIRECTORY runtime/table_file/include/kernstamp bindings/c/include/kernstamp TYPE INCLUDE
          FILES_MATCHING PATTERN table_file.h)
endif()

# What kernstamp_add_kernels and the `kernstamp` command read, laid out as in the checkout.
set(data "${KERNSTAMP_INSTALL_DATADIR}")
foreach(folder codegen templates testing examples/new_family tools/cmake)
  install(DIRECTORY ${folder}/ DESTINATION "${data}/${folder}" FILES_MATCHING
          REGEX "/[^./][^/]*\\.(cc|cmake|cu|cuh|h|in|j2|py|toml|txt)$"
          PATTERN __pycache__ EXCLUDE PATTERN include EXCLUDE PATTERN build EXCLUDE)
endforeach()
install(DIRECTORY runtime/ DESTINATION "${data}/runtime" FILES_MATCHING
        REGEX "/([^./][^/]*\\.(cc|cu|cuh|h|in)|sources\\.txt)$" PATTERN cusolver EXCLUDE
        PATTERN table_file EXCLUDE)
install(FILES kernels.toml LICENSE DESTINATION "${data}")
install(FILES tools/lib/__init__.py tools/lib/setup.py DESTINATION "${data}/tools/lib")
install(PROGRAMS tools/generate DESTINATION "${data}/tools")
file(WRITE "${PROJECT_BINARY_DIR}/package/source_digest" ${KERNSTAMP_SOURCE_DIGEST})
install(FILES "${PROJECT_BINARY_DIR}/package/source_digest" DESTINATION "${data}")

list(TRANSFORM KERNSTAMP_TARGET_DEFINITIONS REPLACE "(.+)=(.)" [[set(\1 \2 CACHE INTERNAL "")]]
     OUTPUT_VARIABLE config_targets)
list(JOIN config_targets "\n" config_targets)
configure_package_config_file(tools/cmake/kernstampConfig.cmake.in package/kernstampConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS KERNSTAMP_INSTALL_DATADIR)
# Every release keeps the programs of earlier ones working.
write_basic_package_version_file(package/kernstampConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/package/kernstampConfig.cmake"
              "${PROJECT_BINARY_DIR}/package/kernstampConfigVersion.cmake"
        DESTINATION "${package_dir}")

# So that the Python package can build packs from the build tree too.
if(KERNSTAMP_PYTHON AND NOT SKBUILD)
  set(in_place "${PROJECT_BINARY_DIR}/python/kernstamp/lib/cmake/kernstamp")
  export(EXPORT kernstampTargets NAMESPACE kernstamp:: FILE "${in_place}/kernstampTargets.cmake")
  set(KERNSTAMP_INSTALL_DATADIR "${PROJECT_SOURCE_DIR}")
  configure_package_config_file(tools/cmake/kernstampConfig.cmake.in "${in_place}/kernstampConfig.cmake"
    INSTALL_DESTINATION "${in_place}" INSTALL_PREFIX "${PROJECT_BINARY_DIR}" PATH_VARS KERNSTAMP_INSTALL_DATADIR)
endif()

file(RELATIVE_PATH pc_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pc_prefix "${pc_prefix}")
file(RELATIVE_PATH pc_includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(RELATIVE_PATH pc_libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
cmake_path(ABSOLUTE_PATH data BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE pc_datadir)
file(RELATIVE_PATH pc_datadir "${CMAKE_INSTALL_PREFIX}" "${pc_datadir}")
set(pc_libraries ${kernstamp_libraries})
list(REVERSE pc_libraries)  # each before those that it needs
if(KERNSTAMP_HAS_CUDA)
  list(APPEND pc_libraries cudart_static dl rt pthread)
endif()
list(APPEND pc_libraries ${kernstamp_system_libraries})
list(TRANSFORM pc_libraries PREPEND -l REGEX "^[^/]")
if(KERNSTAMP_HAS_CUDA AND NOT KERNSTAMP_PORTABLE)
  list(PREPEND pc_libraries "-L${CUDAToolkit_LIBRARY_DIR}")
endif()
list(JOIN pc_libraries " " pc_libraries)
list(JOIN KERNSTAMP_TARGET_DEFINITIONS " -D" pc_definitions)
configure_file(tools/cmake/kernstamp.pc.in package/kernstamp.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/kernstamp.pc"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build/|[.])" "^${PROJECT_BINARY_DIR}/" /__pycache__/)
  set(CPACK_VERBATIM_VARIABLES ON)
  set(triple "${CMAKE_CXX_COMPILER_TARGET}")
  if(NOT triple)  # CMAKE_SYSTEM_PROCESSOR may be the host's
    separate_arguments(wrapped UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${wrapped} -dumpmachine OUTPUT_VARIABLE triple)
  endif()
  string(REGEX MATCH "^[^-]+" processor "${triple}")
  set(CPACK_SYSTEM_NAME "${CMAKE_SYSTEM_NAME}-${processor}")
  include(CPack)
endif()
