# libcupj-preload.so loads this into nvcc and ptxas, and into no other program.
add_library(cupj-programs MODULE
    answers.c command.c conversation.c findings.c names.c options.c replay.c serve.c supervise.c
    ../lib/ask.c ../lib/connection.c ../lib/socket.c ../lib/tenant.c ../trace/notes.c ../trace/probe.c
    ../trace/temporary.c)
target_link_libraries(cupj-programs PRIVATE client-base proto)
set_target_properties(cupj-programs PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj INSTALL_RPATH $ORIGIN/bundled)
add_dependencies(cupj-programs cupj-trace)
install(TARGETS cupj-programs LIBRARY DESTINATION lib/cupj)
