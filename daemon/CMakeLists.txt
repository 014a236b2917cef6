# What the daemon and its workers share.
add_library(daemon-common STATIC $<TARGET_OBJECTS:proto>
    base/arena.c base/blob.c base/descriptor.c base/digest.c base/memory.c base/strings.c base/table.c
    base/string_set.c base/tenant.c
    image/container.c image/cubin.c image/elf.c image/image.c image/ptx.c
    job/job.c job/kind.c job/layout.c job/name_set.c job/namesakes.c job/outcome.c
    job/shortcut.c
    nvrtc/lexer.c nvrtc/options.c)
target_link_libraries(daemon-common PUBLIC flags proto PkgConfig::crypto PkgConfig::lz4 Threads::Threads)

add_executable(cupj-worker
    worker/blame.c worker/changes.c worker/compile.c worker/driver.c worker/fatbin.c worker/files.c
    worker/headers.c worker/library.c worker/link.c worker/main.c worker/fork_server.c
    worker/nvjitlink.c worker/nvrtc.c worker/pages.c worker/sandbox.c worker/selftest.c
    worker/serve.c worker/shows.c worker/standins.c worker/tools.c worker/work.c
    worker/apart.c worker/forks.c worker/guess.c worker/pch_heap.c worker/pch_log.c worker/user_nvrtc.c
    worker/broker.c worker/earlier_keys.c worker/uses.c
    worker/standins/c.c worker/standins/cxx.c worker/standins/integers.c worker/standins/math.c
    worker/standins/reconcile.c worker/standins/text.c)
target_link_libraries(cupj-worker PRIVATE daemon-common PkgConfig::seccomp)
set_source_files_properties(worker/uses.c PROPERTIES
    COMPILE_OPTIONS "-fno-builtin;-U_FORTIFY_SOURCE;-fno-sanitize=all")
# NVRTC must find the libc calls that worker/files.c defines.
set_target_properties(cupj-worker PROPERTIES ENABLE_EXPORTS ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj)

# All but main(), so that tests and fuzzers can link it.
add_library(daemon-core STATIC
    base/channel.c base/config.c base/defer.c base/log.c base/loop.c base/machine.c
    cache/database.c cache/disk.c cache/entry.c cache/manifest.c cache/memory_cache.c cache/stamps.c
    files/ahead.c files/aliases.c files/caller.c files/check.c files/served.c
    nvrtc/cut.c nvrtc/declarations.c nvrtc/pch_choice.c nvrtc/pch_maker.c
    nvrtc/pch_store.c nvrtc/pch_use.c nvrtc/preamble.c
    planner/build.c planner/diagnose.c planner/exact.c planner/inputs.c planner/linkable.c
    planner/plan.c planner/targets.c planner/translate.c
    pool/fork_server.c pool/pool.c pool/spawn.c pool/worker.c
    server/connection.c server/counters.c server/decode.c server/describe.c server/exchange.c
    server/fields.c server/incoming.c server/listener.c server/manager.c server/ops.c server/tenants.c
    server/action.c server/reply.c server/server.c server/stats.c server/users.c
    step/client_flight.c step/flight.c step/service.c step/step.c step/worker_flight.c
    task/queue.c task/task.c
    toolkit/choice.c toolkit/driver_age.c toolkit/gpus.c toolkit/toolkits.c
    toolkit/deposits.c toolkit/senders.c toolkit/upload.c toolkit/user_toolkit.c)
target_link_libraries(daemon-core PUBLIC daemon-common PkgConfig::uv PkgConfig::sqlite
    PkgConfig::systemd flags)

if(CUPJ_FLEET AND hiredis_FOUND)
    target_sources(daemon-core PRIVATE
        fleet/fleet.c fleet/lease.c fleet/redis.c fleet/settings.c fleet/tls.c)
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

set_target_properties(cupj-worker PROPERTIES INSTALL_RPATH $ORIGIN/bundled)
install(TARGETS cupjd RUNTIME DESTINATION bin)
install(TARGETS cupj-worker RUNTIME DESTINATION lib/cupj)

# The toolkit to fall back on is a path of the builder's, and so is no part of a package.
file(WRITE ${PROJECT_BINARY_DIR}/lib/cupj/toolkit.path "${CUPJ_TOOLKIT}")
install(CODE "if(NOT ${INSTALLING_INTO_A_PACKAGE})
    file(INSTALL \"${PROJECT_BINARY_DIR}/lib/cupj/toolkit.path\"
        DESTINATION \"\${CMAKE_INSTALL_PREFIX}/lib/cupj\")
    endif()")
