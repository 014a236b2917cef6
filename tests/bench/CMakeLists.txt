find_package(Threads REQUIRED)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)

add_executable(cupj-bench daemon.c job.c main.c rows.c system.c)
target_link_libraries(cupj-bench PRIVATE cupj proto PkgConfig::uv Threads::Threads)

add_executable(empty-program empty.c)
add_executable(opener opener.c)
target_link_libraries(opener PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(cupj-bench cupjd cupj-client empty-program opener)
