cmake_minimum_required(VERSION 3.24)
project(stnkit LANGUAGES CXX)

set(STNKIT_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO (given nvcc or a GPU)")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
# The libraries get a package of their own, so that they are still found when a checkout's
# stnkit/ folder shadows the installed one.
set(KERNEL_PACKAGE stnkit_kernels)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${KERNEL_PACKAGE})

# Only torch's stable headers and C interface are used, so its own CMake package is not needed.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
add_library(stable_abi INTERFACE)
target_include_directories(stable_abi INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(stable_abi SYSTEM INTERFACE ${TORCH_ROOT}/include)
target_compile_definitions(stable_abi INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_directories(stable_abi INTERFACE ${TORCH_ROOT}/lib)
# libtorch holds no code, but leads the loader to whichever back ends the user's torch has.
target_link_libraries(stable_abi INTERFACE $<$<PLATFORM_ID:Linux>:-Wl,--no-as-needed> torch
                                           torch_cpu)
set(CMAKE_SKIP_RPATH ON)

function(add_kernel_library name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_link_libraries(${name} PRIVATE stable_abi)
  install(TARGETS ${name} LIBRARY DESTINATION ${KERNEL_PACKAGE})
endfunction()

set(BINDING binding/affine_grid.cpp binding/resize.cpp binding/sample.cpp)

include(cpu/build.cmake)
if(STNKIT_CUDA)
  include(cuda/build.cmake)
endif()
