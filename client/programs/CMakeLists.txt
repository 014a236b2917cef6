# libcupj-preload.so loads this into a tool, and into no other program. It has its own copy of
# libcupj, since a hit takes less time than loading one more library.
add_library(cupj-tools MODULE
    command.c findings.c names.c serve.c supervise.c table.c ../dropin/lock.c ../dropin/report.c
    ../trace/notes.c ../trace/probe.c ../trace/temporary.c)
target_link_libraries(cupj-tools PRIVATE cupj-objects client-base proto)
file(CONFIGURE OUTPUT tools.map CONTENT "{ global: cupj_serve_tool; local: *; };\n")
target_link_options(cupj-tools PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/tools.map
    LINKER:--gc-sections)
set_target_properties(cupj-tools PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj INSTALL_RPATH $ORIGIN/bundled)
add_dependencies(cupj-tools cupj-trace)
install(TARGETS cupj-tools LIBRARY DESTINATION lib/cupj)
