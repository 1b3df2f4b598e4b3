# Cross-compiles for Windows on x86-64, with MinGW-w64 and the C runtime that Python uses (UCRT).
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
get_filename_component(platform "${CMAKE_BINARY_DIR}" DIRECTORY)
set(CMAKE_CXX_COMPILER "${platform}/compiler/bin/x86_64-w64-mingw32-g++" CACHE FILEPATH "")

# The host's Python drives the build, so the target's headers, library and module name are given.
set(Python_INCLUDE_DIR "${platform}/python/include")
file(GLOB Python_LIBRARY "${platform}/python/libs/python3?*.lib")
set(NB_SUFFIX .pyd)
set(NB_SUFFIX_S .pyd)
