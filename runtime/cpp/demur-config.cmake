# Defines demur::guard.
if(TARGET demur::guard)
  return()
endif()
if(NOT demur_INCLUDE_DIR)
  get_filename_component(demur_INCLUDE_DIR ${CMAKE_CURRENT_LIST_DIR}/../../../include ABSOLUTE)
endif()

find_package(nlohmann_json 3.7.3 REQUIRED)

# ONNX Runtime's release archives and Jetson builds ship no usable CMake package, so look for the
# files. Point CMAKE_PREFIX_PATH at the folder that holds its include/ and lib/.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(NOT ONNXRUNTIME_INCLUDE_DIR OR NOT ONNXRUNTIME_LIBRARY)
  message(FATAL_ERROR "ONNX Runtime was not found. Add its folder to CMAKE_PREFIX_PATH.")
endif()

add_library(demur_guard INTERFACE)
add_library(demur::guard ALIAS demur_guard)
target_compile_features(demur_guard INTERFACE cxx_std_17)
target_include_directories(demur_guard INTERFACE ${demur_INCLUDE_DIR})
target_include_directories(demur_guard SYSTEM INTERFACE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(demur_guard INTERFACE ${ONNXRUNTIME_LIBRARY} nlohmann_json::nlohmann_json)
