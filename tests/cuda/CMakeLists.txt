add_library(kernstamp_model STATIC model.cc)
configure_test_code(kernstamp_model)

add_test_library(open_model open_model.cc)
target_link_libraries(open_model PUBLIC kernstamp_model)

# Alone in its program, since the model's streams cannot be held by CUDA.
add_test_program(rounds_test rounds_test.cc "${testing}/tuning/clock.cc" "${testing}/tuning/rounds.cc")
target_link_libraries(rounds_test PRIVATE kernstamp_model)
target_link_options(rounds_test PRIVATE LINKER:--wrap=cudaLaunchHostFunc)

add_test_program(cuda_test owners_test.cc failures_test.cc hardware_test.cc)
target_link_libraries(cuda_test PRIVATE kernstamp_model)
if(KERNSTAMP_HAS_CUDA)
  target_sources(cuda_test PRIVATE faulty_kernel.cu)

  # Alone in its program, since it stands in for these functions of CUDA's.
  add_test_program(old_driver_test old_driver_test.cc)
  foreach(call IN ITEMS DeviceGetAttribute GetDevice GetDeviceCount GetDriverEntryPointByVersion
                        MemPoolCreate MemPoolSetAttribute RuntimeGetVersion SetDevice StreamGetDevice)
    target_link_options(old_driver_test PRIVATE LINKER:--wrap=cuda${call})
  endforeach()
endif()
