# What the daemon and its workers share.
folder_sources(sources base image job)
add_library(daemon-common STATIC ${sources} $<TARGET_OBJECTS:proto> $<TARGET_OBJECTS:util>)
target_link_libraries(daemon-common PUBLIC program-util proto PkgConfig::crypto PkgConfig::lz4
    PkgConfig::uv Threads::Threads)

folder_sources(sources worker worker/standins)
add_executable(cupj-worker ${sources})
target_link_libraries(cupj-worker PRIVATE daemon-common PkgConfig::seccomp)
set_source_files_properties(worker/uses.c PROPERTIES
    COMPILE_OPTIONS "-fno-builtin;-U_FORTIFY_SOURCE;-fno-sanitize=all")
# NVRTC must find the libc calls that worker/files.c defines.
set_target_properties(cupj-worker PROPERTIES ENABLE_EXPORTS ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj)

# All but main(), so that tests and fuzzers can link it.
folder_sources(sources build cache files pch pool server step toolkit)
add_library(daemon-core STATIC ${sources})
target_link_libraries(daemon-core PUBLIC daemon-common PkgConfig::sqlite PkgConfig::systemd)

if(CUPJ_FLEET AND hiredis_FOUND)
    target_sources(daemon-core PRIVATE
        fleet/fleet.c fleet/parts.c fleet/redis.c fleet/settings.c fleet/store.c)
    target_link_libraries(daemon-core PRIVATE PkgConfig::hiredis)
    if(hiredis_ssl_FOUND)
        target_compile_definitions(daemon-core PRIVATE HAVE_HIREDIS_SSL)
        target_link_libraries(daemon-core PRIVATE PkgConfig::hiredis_ssl)
    endif()
else()
    target_sources(daemon-core PRIVATE fleet/absent.c)
endif()

add_executable(cupjd main.c)
target_link_libraries(cupjd PRIVATE daemon-core)
add_dependencies(cupjd cupj-worker)

install(TARGETS cupjd RUNTIME DESTINATION bin)
install(TARGETS cupj-worker RUNTIME DESTINATION lib/cupj)

# The toolkit to fall back on is a path of the builder's, and so is no part of a package.
file(WRITE ${PROJECT_BINARY_DIR}/lib/cupj/toolkit.path "${CUPJ_TOOLKIT}")
install(CODE "if(NOT ${INSTALLING_INTO_A_PACKAGE})
    file(INSTALL \"${PROJECT_BINARY_DIR}/lib/cupj/toolkit.path\"
        DESTINATION \"\${CMAKE_INSTALL_PREFIX}/lib/cupj\")
    endif()")
