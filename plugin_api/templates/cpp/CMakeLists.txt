cmake_minimum_required(VERSION 3.20)
project(%NAME% LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The hint is where the kvroute that wrote this file is. Elsewhere, add -DCMAKE_PREFIX_PATH=/its/folder.
find_package(kvroute REQUIRED HINTS "%PREFIX%")
kvroute_add_strategy(%NAME% %SOURCE%)
