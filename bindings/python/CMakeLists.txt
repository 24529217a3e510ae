find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_hint}")

set(sources array.cc arrow.cc bags.cc call.cc device.cc direct_call.cc dlpack.cc embedding_bag.cc entries.cc
            family.cc fill.cc forward_pass.cc group_module.cc join.cc linalg.cc lists.cc look_up.cc lwe.cc module.cc module_call.cc modules.cc
            msm.cc packs.cc solve.cc sparse.cc streams.cc tables.cc tensor_snapshot.cc tensor_watch.cc
            tensors.cc torch.cc training.cc weights.cc)
list(TRANSFORM sources PREPEND native/)
# The symbols stay, so that perf and gdb can name a kernel.
nanobind_add_module(kernstamp_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN kernstamp
                    ${sources} native/cusolver_libraries.cc)
_kernstamp_configure(kernstamp_native)
target_include_directories(kernstamp_native PRIVATE ../../runtime)
target_compile_definitions(kernstamp_native PRIVATE "KERNSTAMP_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(kernstamp_native PRIVATE kernstamp::kernstamp ${CMAKE_DL_LIBS})
target_sources(kernstamp_native PRIVATE native/table_file.cc $<TARGET_OBJECTS:kernstamp_table_rules>)
# Keeps our CUDA runtime apart from those of torch and others in the process.
target_link_options(kernstamp_native PRIVATE LINKER:--exclude-libs,ALL)

# With <build>/python on its path, Python imports the checkout's own files.
set(package "${PROJECT_BINARY_DIR}/python/kernstamp")
set_target_properties(kernstamp_native PROPERTIES
                      OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")
file(MAKE_DIRECTORY "${package}")
_kernstamp_glob(modules "${CMAKE_CURRENT_SOURCE_DIR}/kernstamp" *.py)
_kernstamp_glob(subpackages "${CMAKE_CURRENT_SOURCE_DIR}/kernstamp" */__init__.py)
list(TRANSFORM subpackages REPLACE "/__init__\\.py$" "")
foreach(path IN LISTS modules subpackages ITEMS "${PROJECT_SOURCE_DIR}/codegen")
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK "${path}" "${package}/${name}" SYMBOLIC)
endforeach()

if(TARGET kernstamp::cusolver)
  add_library(kernstamp_cusolver_plugin MODULE native/cusolver_plugin.cc)
  _kernstamp_configure(kernstamp_cusolver_plugin)
  target_include_directories(kernstamp_cusolver_plugin PRIVATE ../../runtime)
  # The archive is linked without NVIDIA's shared libraries, which a manylinux wheel may not name.
  # The extension loads them first.
  target_link_libraries(kernstamp_cusolver_plugin PRIVATE
                        "$<TARGET_FILE:kernstamp_cusolver>" kernstamp::solve CUDA::cudart_static)
  add_dependencies(kernstamp_cusolver_plugin kernstamp_cusolver)
  target_link_options(kernstamp_cusolver_plugin PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(kernstamp_cusolver_plugin PROPERTIES
                        PREFIX "" OUTPUT_NAME _cusolver LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")
  add_dependencies(kernstamp_native kernstamp_cusolver_plugin)

  set(sonames "")
  foreach(library IN ITEMS cublas cusparse cusolver)  # each after those that it needs
    file(REAL_PATH "${CUDA_${library}_LIBRARY}" file)
    if(NOT file MATCHES "/(lib${library}\\.so\\.[0-9]+)[^/]*$")
      message(FATAL_ERROR "the name of ${file} does not give its version")
    endif()
    string(APPEND sonames " ${CMAKE_MATCH_1}")
  endforeach()
  set(facts "KERNSTAMP_CUDA_SONAMES=\"${sonames}\"" "KERNSTAMP_CUDA_MAJOR=\"${KERNSTAMP_CUDA_MAJOR}\"")
  if(NOT KERNSTAMP_PORTABLE)
    cmake_path(GET CUDA_cusolver_LIBRARY PARENT_PATH folder)
    list(APPEND facts "KERNSTAMP_CUDA_FOLDER=\"${folder}\"")
  endif()
  set_source_files_properties(native/cusolver_libraries.cc PROPERTIES COMPILE_DEFINITIONS "${facts}")
  if(SKBUILD)
    install(TARGETS kernstamp_cusolver_plugin DESTINATION .)
  endif()
endif()

# Only a wheel and tools/lint ask for the stub, since writing it loads the extension.
nanobind_add_stub(kernstamp_stub MODULE _native OUTPUT "${package}/_native.pyi" PYTHON_PATH "${package}"
                  DEPENDS kernstamp_native)

if(SKBUILD)
  install(TARGETS kernstamp_native DESTINATION .)
  install(FILES "${package}/_native.pyi" DESTINATION .)
  if(KERNSTAMP_HAS_CUDA)  # With no toolkit, `kernstamp tune` links the libraries to this copy.
    file(REAL_PATH "${CUDA_cudart_static_LIBRARY}" cudart)
    install(FILES "${cudart}" DESTINATION lib/cuda RENAME libcudart_static.a)
  endif()
  if(KERNSTAMP_PORTABLE)
    include(Portable.cmake)
  endif()
else()
  set_target_properties(kernstamp_stub PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
