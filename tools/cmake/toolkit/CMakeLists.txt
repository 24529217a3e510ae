# Writes to obstacle.txt why `kernstamp pack` and `kernstamp tune` cannot compile CUDA, or nothing.
cmake_minimum_required(VERSION 3.24)
project(kernstamp_toolkit LANGUAGES CXX)

find_package(kernstamp REQUIRED)
file(WRITE "${PROJECT_BINARY_DIR}/obstacle.txt" "${kernstamp_cuda_obstacle}")
