# Cross-compiles for Linux on 64-bit Arm.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

# The host's Python drives the build, so the target's headers and module name are given.
file(GLOB Python_INCLUDE_DIR "${CMAKE_BINARY_DIR}/../python/include/python3.*")
string(REGEX REPLACE ".*python3\\." "cpython-3" SKBUILD_SOABI "${Python_INCLUDE_DIR}-aarch64-linux-gnu")
