include(${CMAKE_CURRENT_LIST_DIR}/toolkit.cmake)
if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()

file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS cuda/*.cu)
add_kernel_library(cuda ${CUDA_SOURCES} ${BINDING} binding/cuda_info.cpp)
list(JOIN capabilities " " architectures)
set_source_files_properties(binding/cuda_info.cpp
                            PROPERTIES COMPILE_DEFINITIONS STNKIT_ARCHITECTURES="${architectures}")
set_target_properties(cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
target_compile_definitions(cuda PRIVATE STNKIT_CUDA USE_CUDA)
target_compile_options(
  cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all>)
