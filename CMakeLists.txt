cmake_minimum_required(VERSION 3.26)
project(aranya LANGUAGES CXX)

if(MSVC OR (WIN32 AND NOT MINGW))
  message(FATAL_ERROR "On Windows, Aranya builds with MinGW-w64's GCC, not with Visual Studio. See docs/install.md.")
endif()

option(ARANYA_WERROR "Treat warnings as errors" OFF)
option(ARANYA_STEP_RECORDER "Record parallel steps, for benchmarks/simulation.py" OFF)
set(ARANYA_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Fused multiply-adds would round differently on different instruction sets.
set(flags -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno)
if(MINGW)
  # GCC doesn't align the stack for vectors of 32 or 64 bytes on Windows, yet moves them as if it did.
  list(APPEND flags $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
  # So that the module needs none of the compiler's DLLs.
  add_link_options(-static)
endif()
if(ARANYA_WERROR)
  list(APPEND flags -Werror)
endif()
if(ARANYA_SANITIZE)
  add_compile_options(-fsanitize=${ARANYA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${ARANYA_SANITIZE})
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER sources EXCLUDE REGEX "kernels/(avx512/)?table.cpp$")
nanobind_add_module(_core STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(_core PRIVATE ${flags})
target_link_libraries(_core PRIVATE Threads::Threads)
if(ARANYA_STEP_RECORDER)
  set_source_files_properties(cpp/thread_pool.cpp cpp/bindings/threads.cpp
    PROPERTIES COMPILE_DEFINITIONS ARANYA_STEP_RECORDER)
endif()
# Each build must ask for it, so that a wheel made in a developer's build folder doesn't inherit it.
unset(ARANYA_STEP_RECORDER CACHE)

function(add_kernels name source)
  add_library(${name} OBJECT cpp/kernels/${source})
  target_compile_options(${name} PRIVATE ${flags} ${ARGN})
  target_compile_definitions(${name} PRIVATE ARANYA_TABLE=${name}_kernels ARANYA_TABLE_NAME="${name}")
  target_link_libraries(_core PRIVATE ${name})
endfunction()

add_kernels(baseline table.cpp)
# The compiler is asked, since a Mac also builds for the other kind of processor. On Arm, the baseline has NEON.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef ARANYA_X86_64)
if(ARANYA_X86_64)
  add_kernels(avx2 table.cpp -march=x86-64-v3)
  # GCC 12 warns of the vectors that its own intrinsics leave undefined on purpose.
  add_kernels(avx512 avx512/table.cpp -march=x86-64-v4 -mavx512vbmi -mavx512vbmi2 -mprefer-vector-width=512
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  target_compile_definitions(_core PRIVATE ARANYA_X86_64)
endif()

install(TARGETS _core LIBRARY DESTINATION aranya)
# The GPU's kernels ship as source, with the rules that they share with the core.
install(DIRECTORY cpp/rules DESTINATION aranya/cuda/source)
install(DIRECTORY cpp/cuda/kernels DESTINATION aranya/cuda/source/cuda)
