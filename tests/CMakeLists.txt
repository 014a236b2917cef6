# CTest runs the cmocka programs, and pytest on the folders that pytest.ini names.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CUPJ_PYTEST "python3;-m;pytest" CACHE STRING "The command that runs pytest")

pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
if(cmocka_FOUND)
    file(GLOB units CONFIGURE_DEPENDS daemon/*/test_*.c proto/test_*.c util/test_*.c)
    foreach(source IN LISTS units)
        get_filename_component(unit ${source} NAME_WE)
        add_executable(${unit} ${source})
        target_link_libraries(${unit} PRIVATE daemon-core PkgConfig::cmocka)
        add_test(NAME ${unit} COMMAND ${unit})
    endforeach()
    add_dependencies(test_task cupj-worker)

    find_package(Threads REQUIRED)
    add_executable(test_library programs/test_library.c)
    target_link_libraries(test_library PRIVATE cupj PkgConfig::cmocka Threads::Threads)
else()
    message(STATUS "No cmocka: the tests written in C are left out")
endif()

add_executable(sandbox_probe programs/sandbox_probe.c ../daemon/worker/sandbox.c)
target_link_libraries(sandbox_probe PRIVATE daemon-common PkgConfig::seccomp)

add_executable(fail_write programs/fail_write.c)
target_link_libraries(fail_write PRIVATE PkgConfig::seccomp)

add_executable(nonsense_worker programs/nonsense_worker.c ../daemon/worker/fork_server.c ../daemon/worker/forks.c ../daemon/worker/sandbox.c ../daemon/worker/work.c)
target_link_libraries(nonsense_worker PRIVATE daemon-common PkgConfig::seccomp)

foreach(kind fake caching)
    add_library(${kind}-driver SHARED programs/${kind}_driver.c)
    target_compile_options(${kind}-driver PRIVATE -Wno-missing-prototypes)
    set_target_properties(${kind}-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
        C_VISIBILITY_PRESET default
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${kind}-driver)
endforeach()

# It has no build id, either.
add_library(future-nvrtc SHARED programs/future_nvrtc.c)
target_compile_options(future-nvrtc PRIVATE -Wno-missing-prototypes -Wno-strict-prototypes
    -fno-sanitize=all)
file(CONFIGURE OUTPUT future.map CONTENT "libnvrtc.so.14 { global: nvrtc*; local: *; };\n")
target_link_options(future-nvrtc PRIVATE LINKER:--build-id=none -fno-sanitize=all
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/future.map)
target_link_libraries(future-nvrtc PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(future-nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 14
    C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/future-nvrtc)

# The tests build these themselves, in several ways. Here they get the warnings and the linters.
add_library(nvrtc-user OBJECT programs/nvrtc_user.c)
add_library(odd-nvrtc OBJECT programs/odd_nvrtc.c)
target_compile_options(odd-nvrtc PRIVATE -Wno-missing-prototypes)

set(toolkits ${CUPJ_TOOLKIT} $ENV{CUDA_HOME} /usr/local/cuda)
find_path(CUDA_INCLUDE cuda.h HINTS ${toolkits} PATH_SUFFIXES include)
find_library(CUDA_STUB cuda HINTS ${toolkits} PATH_SUFFIXES lib64/stubs lib/stubs)
if(CUDA_INCLUDE AND CUDA_STUB)
    add_executable(launch programs/launch.c)
    target_include_directories(launch SYSTEM PRIVATE ${CUDA_INCLUDE})
    target_link_libraries(launch PRIVATE cupj-static ${CUDA_STUB})
    # At run time it must find the driver, and not the stub.
    set_target_properties(launch PROPERTIES SKIP_BUILD_RPATH ON)
endif()

# Tools print UTF-8, whatever locale Python finds itself in.
add_test(NAME pytest COMMAND ${CUPJ_PYTEST} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(pytest PROPERTIES
    ENVIRONMENT "PYTHONUTF8=1;CUPJ_BUILD=${PROJECT_BINARY_DIR};CUPJ_TOOLKIT=${CUPJ_TOOLKIT}")

foreach(folder bench fuzz soak)
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
        add_subdirectory(${folder})
    endif()
endforeach()
