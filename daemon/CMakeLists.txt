# What the daemon and its workers share.
add_library(daemon-common STATIC $<TARGET_OBJECTS:proto>
    base/arena.c base/blob.c base/descriptor.c base/digest.c base/memory.c base/strings.c base/table.c
    base/string_set.c
    image/container.c image/cubin.c image/elf.c image/image.c image/ptx.c
    job/job.c job/kind.c job/layout.c job/outcome.c)
target_compile_definitions(daemon-common PRIVATE BUILD_TOOLKIT="${CUPJ_TOOLKIT}")
target_link_libraries(daemon-common PUBLIC proto PkgConfig::crypto PkgConfig::lz4)

add_executable(cupj-worker
    worker/blame.c worker/changes.c worker/compile.c worker/driver.c worker/fatbin.c worker/files.c
    worker/headers.c worker/library.c worker/link.c worker/main.c worker/fork_server.c
    worker/nvjitlink.c worker/nvrtc.c worker/pages.c worker/sandbox.c worker/selftest.c
    worker/serve.c worker/shows.c worker/standins.c worker/tools.c worker/work.c
    worker/standins/c.c worker/standins/cxx.c worker/standins/integers.c worker/standins/math.c
    worker/standins/reconcile.c worker/standins/text.c)
target_link_libraries(cupj-worker PRIVATE daemon-common PkgConfig::seccomp)
# NVRTC must find the libc calls that worker/files.c defines.
set_target_properties(cupj-worker PROPERTIES ENABLE_EXPORTS ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj)

# All but main(), so that tests and fuzzers can link it.
add_library(daemon-core STATIC
    base/channel.c base/config.c base/log.c base/loop.c base/machine.c
    planner/build.c planner/diagnose.c planner/inputs.c planner/linkable.c nvrtc/options.c planner/plan.c
    planner/exact.c planner/recipe.c planner/targets.c planner/translate.c
    cache/database.c cache/disk.c cache/entry.c cache/manifest.c cache/memory_cache.c cache/stamps.c
    toolkit/gpus.c pool/fork_server.c pool/pool.c pool/queue.c toolkit/toolkits.c pool/worker.c
    server/connection.c server/decode.c server/exchange.c server/fields.c server/listener.c
    server/manager.c server/node.c server/ops.c server/reply.c server/server.c server/stats.c server/counters.c
    files/aliases.c files/caller.c files/check.c step/flight.c nvrtc/pch_use.c nvrtc/pch.c
    nvrtc/preamble.c files/served.c step/service.c step/step.c)
target_link_libraries(daemon-core PUBLIC daemon-common PkgConfig::uv PkgConfig::sqlite
    PkgConfig::systemd)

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
