cmake_minimum_required(VERSION 3.18)
project(shipdet_engine LANGUAGES CXX)

find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

pybind11_add_module(_host src/shipdet_engine/kernels/src/host.cpp)
target_compile_features(_host PRIVATE cxx_std_17)
# No fused multiply-adds, so that x86-64, aarch64 and the GPU scale pixels to the same bits.
# Without traps the compiler may vectorise float comparisons.
target_compile_options(_host PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math)
target_link_libraries(_host PRIVATE Threads::Threads)
install(TARGETS _host LIBRARY DESTINATION shipdet_engine/kernels)

# The block kernels need Halide, whose wheel is for Linux on x86-64. Without them, OpenVINO serves.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import halide; print(halide.install_dir(), end='')"
  OUTPUT_VARIABLE HALIDE_FOLDER RESULT_VARIABLE NO_HALIDE ERROR_QUIET)
if(NOT NO_HALIDE AND "${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR}" STREQUAL "Linux x86_64")
  set(SOURCES ${CMAKE_SOURCE_DIR}/src/shipdet_engine/kernels/src)
  add_custom_command(
    OUTPUT blocks/kernels.a blocks/kernels.inc
    COMMAND ${CMAKE_COMMAND} -E make_directory blocks
    COMMAND ${Python_EXECUTABLE} -B ${SOURCES}/block_kernels.py blocks
    COMMAND ${CMAKE_AR} rcs blocks/kernels.a blocks/*.o
    DEPENDS ${SOURCES}/block_kernels.py ${SOURCES}/block_maps.py ${SOURCES}/block_winograd.py)
  pybind11_add_module(_blocks src/shipdet_engine/kernels/src/blocks.cpp blocks/kernels.inc)
  target_compile_features(_blocks PRIVATE cxx_std_17)
  target_compile_options(_blocks PRIVATE -Wall -Wextra)
  target_include_directories(_blocks PRIVATE ${CMAKE_BINARY_DIR}/blocks ${HALIDE_FOLDER}/include)
  target_link_libraries(_blocks PRIVATE ${CMAKE_BINARY_DIR}/blocks/kernels.a Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS _blocks LIBRARY DESTINATION shipdet_engine/kernels)
endif()
