# Compiler settings for everything in this tree.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Each target's files are compiled as one, so that the libraries' headers are read and instantiated once. File-local
# names must therefore differ within a folder.
option(CMAKE_UNITY_BUILD "Compile each target's files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Assertions guard our own invariants and are cheap, so they stay on.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# A fused multiply-add rounds differently, and decisions must be the same on every processor.
add_compile_options(-ffp-contract=off)
# Calls into shared libraries, such as to malloc, then take one jump less.
add_compile_options(-fno-plt)
if(KVROUTE_WERROR)
  add_compile_options(-Werror)
endif()
# GCC takes every file of a unity build for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC bug 105329: a false alarm on "text" + std::string.
endif()

if(KVROUTE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1 -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=${KVROUTE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KVROUTE_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    add_compile_options(-Wno-maybe-uninitialized) # Instrumented code trips it.
  endif()
endif()

if(KVROUTE_PROFILE STREQUAL generate)
  add_compile_options(-fprofile-generate)
  add_link_options(-fprofile-generate)
elseif(KVROUTE_PROFILE STREQUAL use)
  # What the training has not run stays optimised for speed. Threads race on the counts, which then need correcting.
  add_compile_options(-fprofile-use -fprofile-partial-training -fprofile-correction -Wno-missing-profile)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT KVROUTE_PROFILE)
  # Paths relative to the checkout let every clone share one cache. A profile would not match such paths.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()
