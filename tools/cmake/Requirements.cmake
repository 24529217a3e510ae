# Refuses the compilers and paths that kernstamp cannot be built with.

function(_kernstamp_check_compiler)
  set(least_GNU 11)
  set(least_Clang 14)
  set(least "${least_${CMAKE_CXX_COMPILER_ID}}")
  if(least AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS least)
    message(FATAL_ERROR "kernstamp needs GCC ${least_GNU} or clang ${least_Clang} at least, but "
                        "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}; set CXX to "
                        "a later one, and configure in an empty folder")
  endif()
endfunction()

# CMake does not split a list after an unmatched bracket, and always splits it at a semicolon. With
# such a path a build loses sources, or misses edits.
function(_kernstamp_check_path path)
  set(pair "${path};next")
  list(LENGTH pair length)
  if(NOT length EQUAL 2 OR path MATCHES ";")
    message(FATAL_ERROR "CMake cannot list a path that has a ';' or an unmatched square bracket, "
                        "so rename this one:\n  ${path}")
  endif()
endfunction()
