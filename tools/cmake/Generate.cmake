# Runs the generator from CMake. An install has the checkout's layout, two folders up from here.

# The list of sources is an output, so this runs at configure time, and again whenever an input or
# an output changes. Unchanged files keep their times, and are not compiled again.
# Further arguments are the folders of users' families.
function(_kernstamp_generate name manifest folder)
  set(families ${ARGN})
  cmake_path(ABSOLUTE_PATH manifest NORMALIZE)
  cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../..")
  list(TRANSFORM families PREPEND "--family-dir=" OUTPUT_VARIABLE flags)

  # Installed by pip into a virtual environment, whose Python has Jinja2.
  if(EXISTS "${root}../../../../pyvenv.cfg" AND NOT DEFINED Python3_EXECUTABLE)
    cmake_path(SET Python3_EXECUTABLE NORMALIZE "${root}../../../../bin/python")
  endif()
  find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
  if(NOT Python3_Interpreter_FOUND)
    message(FATAL_ERROR "generating from ${manifest} needs Python 3.11 or later; set "
                        "Python3_EXECUTABLE, or give sources that are generated already")
  endif()
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env "KERNSTAMP_VENV=${CMAKE_BINARY_DIR}/kernstamp_venv"
            "${Python3_EXECUTABLE}" -B "${root}tools/generate" "--manifest=${manifest}"
            "--out=${folder}" "--name=${name}" "--list-files=${folder}.files" ${flags}
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    message(FATAL_ERROR " ${complaint}")  # the space stops CMake from wrapping it
  endif()
  file(READ "${folder}.files" files)
  _kernstamp_depend_on("${files}")
endfunction()

# Configures again when one of these files changes. `lines` has a path on each line.
function(_kernstamp_depend_on lines)
  # Paths become relative where they can, so that the name of the project's folder does not matter.
  string(REPLACE "\n${CMAKE_CURRENT_SOURCE_DIR}/" "\n" lines "\n${lines}")
  string(REGEX MATCHALL "[^\n]+" files "${lines}")
  while(lines MATCHES "([^\n]*[][;][^\n]*)(.*)")
    set(lines "${CMAKE_MATCH_2}")
    _kernstamp_check_path("${CMAKE_MATCH_1}")
  endwhile()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
endfunction()

# The files that match `pattern` in `folder`, whose own name is taken literally.
function(_kernstamp_glob result folder pattern)
  string(REGEX REPLACE "[[*?]" "[\\0]" folder "${folder}")
  file(GLOB found LIST_DIRECTORIES false CONFIGURE_DEPENDS "${folder}/${pattern}")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Each further argument is a family's folder, or the folder above some.
function(_kernstamp_find_families result)
  set(found "")
  foreach(folder IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    _kernstamp_check_path("${folder}")
    cmake_path(APPEND folder family.py OUTPUT_VARIABLE modules)
    if(NOT EXISTS "${modules}")
      _kernstamp_glob(modules "${folder}" */family.py)
    endif()
    if(NOT modules)
      message(FATAL_ERROR "FAMILY_DIRS: there is no family.py in ${folder}, or in a folder inside it")
    endif()
    list(TRANSFORM modules REPLACE "/+family\\.py$" "")
    list(APPEND found ${modules})
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()
