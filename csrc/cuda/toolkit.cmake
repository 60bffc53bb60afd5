# Chooses the CUDA compiler and the `capabilities` to build for, and enables the language. Leaves
# CMAKE_CUDA_COMPILER false on a machine that has no use for CUDA.

# Architectures follow TORCH_CUDA_ARCH_LIST ("8.0;9.0+PTX"), else the visible GPUs.
set(capabilities "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT capabilities)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listed RESULT_VARIABLE failed ERROR_QUIET)
  if(NOT failed)
    set(capabilities "${listed}")
    execute_process(COMMAND nvidia-smi OUTPUT_VARIABLE summary)
    string(REGEX MATCH "CUDA[A-Z ]* Version: *([0-9]+)" found "${summary}")
    set(driver_major "${CMAKE_MATCH_1}")
  endif()
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  if(STNKIT_CUDA STREQUAL "AUTO" AND NOT capabilities)
    message(WARNING "Found no GPU and no nvcc, so stnkit is built with CPU kernels only.")
    return()
  endif()
  # NVIDIA's compiler packages are among the build's requirements.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';')"
    OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  list(TRANSFORM packages APPEND "/cu*/bin/nvcc")
  file(GLOB packaged ${packages})
  if(NOT packaged)
    message(FATAL_ERROR "The CUDA kernels need nvcc, which was not found. Put it on PATH or set "
                        "CUDACXX, or set STNKIT_CUDA=OFF for CPU kernels only.")
  endif()
  list(GET packaged -1 packaged)
  unset(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${packaged} CACHE FILEPATH "CUDA compiler" FORCE)
  # The packages keep their libraries in lib, and nvcc looks in lib64.
  cmake_path(APPEND packaged ../../lib OUTPUT_VARIABLE libraries)
  cmake_path(NORMAL_PATH libraries)
  set(ENV{LIBRARY_PATH} "${libraries}:$ENV{LIBRARY_PATH}")
  add_link_options("-L${libraries}")
endif()

string(REGEX MATCHALL "[^ ;,\r\n]+" capabilities "${capabilities}")
list(REMOVE_DUPLICATES capabilities)
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(capability IN LISTS capabilities)
  if(NOT capability MATCHES "^([0-9]+)\\.([0-9]a?)(\\+PTX)?$")
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST must look like '8.0;9.0+PTX', got '${capability}'")
  elseif(CMAKE_MATCH_3)
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  else()
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real)
  endif()
endforeach()
# With no GPU in sight, an old architecture's PTX lets the driver compile for whichever turns up.
# Its machine code would serve few of those, and add a fifth to the time that this library takes.
if(NOT capabilities)
  set(capabilities "7.5 as PTX")
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
endif()
enable_language(CUDA)

# Machine code runs under any driver of the toolkit's major version, or a later one.
string(REGEX MATCH "^[0-9]+" toolkit_major "${CMAKE_CUDA_COMPILER_VERSION}")
if(toolkit_major LESS 12)
  message(FATAL_ERROR "stnkit needs CUDA 12 or later, but ${CMAKE_CUDA_COMPILER} is "
                      "${CMAKE_CUDA_COMPILER_VERSION}. Set CUDACXX to a newer nvcc.")
elseif(driver_major AND toolkit_major GREATER driver_major)
  message(FATAL_ERROR "The CUDA toolkit (${CMAKE_CUDA_COMPILER_VERSION}) is newer than the driver "
                      "supports (CUDA ${driver_major}). Update the driver, or set CUDACXX to the "
                      "nvcc of a CUDA ${driver_major} toolkit.")
endif()
