cmake_minimum_required(VERSION 3.24)
project(sild_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(.)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  link_libraries(OpenMP::OpenMP_CXX)
else()
  message(WARNING "OpenMP was not found: the CPU kernels will use one thread")
endif()

pybind11_add_module(_sild_kernels NO_EXTRAS binding.cpp cpu/prepare.cpp cpu/stamp_weights.cpp)

# The vector kernels are compiled once for each level, in a namespace of that name. The narrowest
# is linked first, because the linker keeps the first copy of a standard-library template.
set(levels baseline)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND levels avx2 avx512)
  target_compile_definitions(_sild_kernels PRIVATE SILD_X86)
endif()
foreach(level IN LISTS levels)
  add_library(${level} OBJECT
    cpu/gather.cpp cpu/scatter.cpp cpu/edge_dot.cpp cpu/attention.cpp cpu/project.cpp
    cpu/spectral.cpp cpu/invariance.cpp)
  target_compile_definitions(${level} PRIVATE SILD_LEVEL=${level})
  target_compile_options(${level} PRIVATE ${${level}_flags} -ffp-contract=fast -Wall)
  target_sources(_sild_kernels PRIVATE $<TARGET_OBJECTS:${level}>)
endforeach()

function(add_cuda_kernels target)
  target_sources(${target} PRIVATE
    cuda/gather.cu cuda/attention.cu cuda/prepare.cu cuda/stamp_weights.cu cuda/device.cu)
  set_target_properties(${target} PROPERTIES
    CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  target_compile_definitions(${target} PRIVATE
    SILD_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}" SILD_CUDA_ARCHITECTURES="${architectures}")
endfunction()

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_cuda_kernels(_sild_kernels)
  # For `python -m bench tune`: the CUDA kernels again, for each assignment such as threads=128.
  foreach(tuning IN LISTS SILD_TUNINGS)
    string(MAKE_C_IDENTIFIER "_sild_${tuning}" module)
    pybind11_add_module(${module} EXCLUDE_FROM_ALL NO_EXTRAS binding.cpp)
    add_cuda_kernels(${module})
    target_compile_definitions(${module} PRIVATE
      SILD_GPU_ONLY SILD_MODULE=${module} SILD_TUNING=${tuning})
  endforeach()
endif()
