# The linker keeps one copy of an inline function, which may be another kernel's, with other
# constants or another instruction set. So every symbol in the objects of these sources is made
# local, but for the kernels' descriptors.
function(_kernstamp_localise library)
  if(NOT CMAKE_OBJCOPY)
    message(FATAL_ERROR "the kernels of a family of your own need objcopy; set CMAKE_OBJCOPY")
  endif()
  set(script "${CMAKE_CURRENT_BINARY_DIR}/localise.sh")
  file(CONFIGURE OUTPUT "${script}" @ONLY CONTENT [[
objcopy=$1
shift
"$@" || exit
for word; do
  [ "$word" = -DKERNSTAMP_OWN_KERNEL ] && own=yes
  [ "$previous" = -o ] && object=$word
  previous=$word
done
[ "$own" != yes ] || "$objcopy" --wildcard --keep-global-symbol='_ZN9kernstamp6detail*pack_*' \
                                --remove-section=.group "$object" || { rm -f "$object"; exit 1; }
]])
  foreach(language IN ITEMS CXX CUDA)
    set(launcher sh "${script}" "${CMAKE_OBJCOPY}" ${CMAKE_${language}_COMPILER_LAUNCHER})
    set_target_properties(${library} PROPERTIES ${language}_COMPILER_LAUNCHER "${launcher}")
  endforeach()

  # objcopy can change neither bitcode nor GCC's unique symbols.
  set(flags -DKERNSTAMP_OWN_KERNEL "$<$<COMPILE_LANGUAGE:CXX>:-fno-lto>")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND flags "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>-fno-gnu-unique")
  endif()
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()
