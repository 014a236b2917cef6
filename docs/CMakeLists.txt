# The man pages are made from these same pages.
find_program(MD2MAN go-md2man)

set(man_pages
    "cupj-client cupj-client 1 build CUDA code through cupjd"
    "library libcupj 3 the C API of cupj"
    "protocol cupj-protocol 7 the messages on the socket of cupjd"
    "run cupj-run 7 compile the kernels of unchanged programs once"
    "frameworks cupj-frameworks 7 share the compiles of Triton, torch.compile and JAX"
    "driver cupj-driver 7 share the compiles of NVIDIA's driver and libraries"
    "export cupj-export 7 move the results of compiles in a file"
    "cupjd cupjd 8 the CUDA JIT service")
set(row_pattern "^([^ ]+) ([^ ]+) ([0-9]) (.+)$")
list(TRANSFORM man_pages REPLACE ${row_pattern} "\\1=\\2(\\3)" OUTPUT_VARIABLE references)
list(JOIN references " " references)

function(man_page page name section summary)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}.md man.awk)
    execute_process(
        COMMAND awk -v name=${name} -v section=${section} -v summary=${summary}
            -v version=${PROJECT_VERSION} -v pages=${references} -f man.awk ${page}.md
        COMMAND ${MD2MAN}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        OUTPUT_VARIABLE roff COMMAND_ERROR_IS_FATAL ANY)
    # What Markdown cannot say to go-md2man: line breaks, a list's indent, and whole, evenly spaced words.
    string(REPLACE "\nLINE-BREAK\n" "\n.br\n" roff "${roff}")
    string(REPLACE "\n.TP\n" "\n.TP 4\n" roff "${roff}")
    string(REPLACE "\n.SH NAME\n" "\n.nr HY 0\n.nh\n.ad l\n.SH NAME\n" roff "${roff}")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section} "${roff}")
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section} DESTINATION share/man/man${section})
endfunction()

if(MD2MAN)
    foreach(row IN LISTS man_pages)
        string(REGEX MATCH ${row_pattern} row ${row})
        man_page(${CMAKE_MATCH_1} ${CMAKE_MATCH_2} ${CMAKE_MATCH_3} ${CMAKE_MATCH_4})
    endforeach()
else()
    message(STATUS "No go-md2man: the man pages are left out")
endif()
install(DIRECTORY ./ DESTINATION share/doc/cupj FILES_MATCHING PATTERN *.md)
install(FILES ../CHANGELOG.md DESTINATION share/doc/cupj)
