find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_hint}")

set(sources array.cc call.cc device.cc dlpack.cc embedding_bag.cc family.cc fill.cc lwe.cc module.cc msm.cc
            packs.cc solve.cc streams.cc tables.cc tensors.cc torch.cc weights.cc)
list(TRANSFORM sources PREPEND native/)
nanobind_add_module(kernstamp_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN kernstamp ${sources})
_kernstamp_configure(kernstamp_native)
target_include_directories(kernstamp_native PRIVATE ../../runtime)
target_compile_definitions(kernstamp_native PRIVATE "KERNSTAMP_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(kernstamp_native PRIVATE kernstamp::kernstamp ${CMAKE_DL_LIBS})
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
  target_link_libraries(kernstamp_cusolver_plugin PRIVATE kernstamp::cusolver)
  target_link_options(kernstamp_cusolver_plugin PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(kernstamp_cusolver_plugin PROPERTIES
                        PREFIX "" OUTPUT_NAME _cusolver LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>"
                        INSTALL_RPATH "${CUDAToolkit_LIBRARY_DIR}")
  add_dependencies(kernstamp_native kernstamp_cusolver_plugin)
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
else()
  set_target_properties(kernstamp_stub PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
