cmake_minimum_required(VERSION 3.16)
project(demur LANGUAGES CXX)

# The same file defines the target here and, once installed, for find_package(demur).
set(demur_INCLUDE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/include)
include(${CMAKE_CURRENT_SOURCE_DIR}/demur-config.cmake)

install(DIRECTORY include/demur DESTINATION include)
install(FILES demur-config.cmake DESTINATION share/cmake/demur)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(demur_example example.cpp)
  target_link_libraries(demur_example PRIVATE demur::guard)
endif()
