# A target is NAME.c and a word here. Without CUPJ_FUZZ it is only compiled, so that it cannot rot.
foreach(target entry image preamble record reply request)
    add_library(fuzz-${target}-code OBJECT ${target}.c)
    target_link_libraries(fuzz-${target}-code PUBLIC daemon-core)
    if(CUPJ_FUZZ)
        add_executable(fuzz-${target} $<TARGET_OBJECTS:cupj-objects>
            $<TARGET_OBJECTS:client-base>)
        target_link_libraries(fuzz-${target} PRIVATE fuzz-${target}-code)
        target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
        list(APPEND fuzzers fuzz-${target})
    endif()
endforeach()
add_custom_target(fuzzers DEPENDS ${fuzzers})
