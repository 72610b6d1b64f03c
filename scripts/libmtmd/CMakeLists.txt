# Adds libmtmd to the llama.cpp that scripts/runtimes has built in the folder RUNTIME.
# llama.cpp's own project would do that only from 0.3.38 on, and might compile libllama again.
cmake_minimum_required(VERSION 3.18)
project(libmtmd C CXX)

set(source ${RUNTIME}/vendor/llama.cpp)
set(BUILD_SHARED_LIBS ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${RUNTIME}/lib)
set(LLAMA_INSTALL_VERSION 0)
set(LLAMA_VERSION_BASE 0)
set(LLAMA_VERSION_MAJOR 0)

include_directories(${RUNTIME}/include)
link_directories(${RUNTIME}/lib)
link_libraries(ggml-base)

if(EXISTS ${source}/vendor/CMakeLists.txt)
    function(llama_add_compile_flags)  # they are only warnings
    endfunction()
    add_subdirectory(${source}/vendor vendor)
endif()
add_subdirectory(${source}/tools/mtmd mtmd)

# The graphs are many small files, whose time goes into the same headers.
get_target_property(others mtmd SOURCES)
list(FILTER others EXCLUDE REGEX "^models/")
list(TRANSFORM others PREPEND ${source}/tools/mtmd/)
set_source_files_properties(${others} TARGET_DIRECTORY mtmd PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
