# One library per instruction set, of which Python loads the best that the processor has. Separate
# libraries mean that the linker can never mix one set's inline functions into another's.
add_library(cpu_binding OBJECT ${BINDING} binding/plans.cpp binding/schemas.cpp)
target_link_libraries(cpu_binding PRIVATE stable_abi)
file(GLOB CPU_SOURCES CONFIGURE_DEPENDS cpu/*.cpp)

function(add_cpu_library instruction_set)
  add_kernel_library(cpu_${instruction_set} $<TARGET_OBJECTS:cpu_binding> ${CPU_SOURCES})
  # The kernels are vectorised by hand, so the compiler's own attempts only add code and time.
  target_compile_options(cpu_${instruction_set} PRIVATE -fno-tree-vectorize ${ARGN})
  target_precompile_headers(cpu_${instruction_set} PRIVATE <algorithm> dispatch.h cpu/vectors.h)
endfunction()

add_cpu_library(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_library(avx2 -march=x86-64-v3)
  add_cpu_library(avx512 -march=x86-64-v4)
endif()
