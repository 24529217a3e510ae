# Runs objcopy on the object of each of these sources, as it is compiled. flags.txt says why.
function(_kernstamp_localise library)
  if(NOT CMAKE_OBJCOPY)
    message(FATAL_ERROR "the kernels of a family of your own need objcopy; set CMAKE_OBJCOPY")
  endif()
  _kernstamp_listed_flags(arguments OBJCOPY own)
  list(JOIN arguments "' '" arguments)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/localise.sh")
  file(CONFIGURE OUTPUT "${script}" @ONLY CONTENT [[
objcopy=$1 own=no
shift
"$@" || exit
for word; do
  [ "$word" = -DKERNSTAMP_OWN_KERNEL ] && own=yes
  [ "$previous" = -o ] && object=$word
  previous=$word
done
[ $own = no ] || "$objcopy" '@arguments@' "$object" || { rm -f "$object"; exit 1; }
]])
  foreach(language IN ITEMS CXX CUDA)
    set(launcher sh "${script}" "${CMAKE_OBJCOPY}" ${CMAKE_${language}_COMPILER_LAUNCHER})
    set_target_properties(${library} PROPERTIES ${language}_COMPILER_LAUNCHER "${launcher}")
    _kernstamp_listed_flags(flags ${language} own)
    list(TRANSFORM flags REPLACE ".+" "$<$<COMPILE_LANGUAGE:${language}>:\\0>")
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${flags})
  endforeach()
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS KERNSTAMP_OWN_KERNEL)
endfunction()
