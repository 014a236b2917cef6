find_package(Threads REQUIRED)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)

add_executable(cupj-bench
    compiles.c daemon.c echo.c footprint.c hits.c job.c kernels.c main.c nvidia_cache.c nvrtc.c
    own_folder.c report.c rows.c series.c system.c timing.c wire.c)
target_link_libraries(cupj-bench PRIVATE cupj proto PkgConfig::uv Threads::Threads)

add_executable(empty-program empty.c)
add_dependencies(cupj-bench cupjd cupj-client empty-program)
