# What KERNSTAMP_PORTABLE adds to a wheel, so that it runs on other machines. tools/wheel sets it.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "a portable wheel needs GCC, whose OpenMP runtime it shares with torch, but "
                      "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID}; set CXX to a g++")
elseif(NOT "gomp" IN_LIST kernstamp_system_libraries)
  message(FATAL_ERROR "a portable wheel needs OpenMP, but KERNSTAMP_OPENMP is off, or "
                      "${CMAKE_CXX_COMPILER} has no libgomp")
endif()

# The copy keeps the name libgomp.so.1, as torch's does. The loader takes a name only once, so both
# use whichever came first. auditwheel would rename its copy, and make a second pool of threads.
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${CMAKE_CXX_COMPILER_ARG1} -print-file-name=libgomp.so.1
                OUTPUT_VARIABLE gomp OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT IS_ABSOLUTE "${gomp}")
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} does not know where libgomp.so.1 is")
endif()
file(REAL_PATH "${gomp}" gomp)
install(PROGRAMS "${gomp}" DESTINATION lib/openmp RENAME libgomp.so.1)
install(FILES libgomp_notice.txt DESTINATION lib/openmp RENAME NOTICE)
set_target_properties(kernstamp_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib/openmp")
