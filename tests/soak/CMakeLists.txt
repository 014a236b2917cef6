find_package(Threads REQUIRED)
add_executable(cupj-soak actions.c daemon.c main.c)
target_link_libraries(cupj-soak PRIVATE cupj proto Threads::Threads)
add_dependencies(cupj-soak cupjd cupj-client)
