set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_executable(example-jit-cache jit_cache.c)
target_link_libraries(example-jit-cache PRIVATE cupj)

find_path(NVRTC_INCLUDE nvrtc.h HINTS ${CUPJ_TOOLKIT} $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include)
find_library(NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12
    HINTS ${CUPJ_TOOLKIT} $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES lib64 lib)
if(NVRTC_INCLUDE AND NVRTC_LIBRARY)
    add_executable(example-fallback fallback.c)
    target_include_directories(example-fallback SYSTEM PRIVATE ${NVRTC_INCLUDE})
    target_link_libraries(example-fallback PRIVATE cupj ${NVRTC_LIBRARY})
    # NVRTC opens its builtins by name, and only the older kind of run path reaches that far.
    target_link_options(example-fallback PRIVATE LINKER:--disable-new-dtags)
endif()
install(FILES fallback.c jit_cache.c nvrtc_program.py socket_client.py SocketClient.java
    DESTINATION share/doc/cupj/examples)
