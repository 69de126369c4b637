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
