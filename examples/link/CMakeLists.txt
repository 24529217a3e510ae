cmake_minimum_required(VERSION 3.24)
project(link_example LANGUAGES CXX)
enable_testing()

# Three ways to get kernstamp. A project keeps one of them.
if(KERNSTAMP_CHECKOUT)
  add_subdirectory("${KERNSTAMP_CHECKOUT}" kernstamp EXCLUDE_FROM_ALL)
elseif(KERNSTAMP_GIT_URL)
  include(FetchContent)
  set(KERNSTAMP_GIT_TAG main CACHE STRING "A branch, tag or commit")
  FetchContent_Declare(kernstamp GIT_REPOSITORY "${KERNSTAMP_GIT_URL}" GIT_TAG ${KERNSTAMP_GIT_TAG})
  FetchContent_MakeAvailable(kernstamp)
else()
  find_package(kernstamp REQUIRED)
endif()

add_executable(link_example main.cc)
target_link_libraries(link_example PRIVATE kernstamp::embedding_bag)
add_test(NAME link_example COMMAND link_example)
