# The man pages are these same pages, with the heading that man expects.
find_program(MD2MAN go-md2man)

function(man_page page name section summary)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
    file(READ ${page} text)
    string(FIND "${text}" "\n" end_of_title)
    string(SUBSTRING "${text}" ${end_of_title} -1 text)
    string(REPLACE "\n## " "\n# " text "${text}")
    string(REPLACE "\n### " "\n## " text "${text}")
    string(REGEX REPLACE "\\[([^]]+)\\]\\(([a-z-]+\\.md)[^)]*\\)" "\\1 (\\2)" text "${text}")
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section})
    file(WRITE ${output}.md
        "% \"${name}\" \"${section}\" \"\" \"cupj ${PROJECT_VERSION}\"\n\n# NAME\n${name} - ${summary}\n\n"
        "# DESCRIPTION\n${text}\n# SEE ALSO\nThe other pages of the manual are in share/doc/cupj.\n")
    execute_process(COMMAND ${MD2MAN} -in ${output}.md
        OUTPUT_VARIABLE roff COMMAND_ERROR_IS_FATAL ANY)
    # go-md2man 2.0.2 starts a new row after each long cell of a table.
    string(REPLACE "\nT}\n\t" "\nT}\t" roff "${roff}")
    file(WRITE ${output} "${roff}")
    install(FILES ${output} DESTINATION share/man/man${section})
endfunction()

if(MD2MAN)
    man_page(cupj-client.md cupj-client 1 "build CUDA code through cupjd")
    man_page(library.md libcupj 3 "the C API of cupj")
    man_page(protocol.md cupj-protocol 7 "the messages on the socket of cupjd")
    man_page(drop-in.md cupj-drop-in 7 "send the NVRTC compiles of unchanged programs to cupjd")
    man_page(cupjd.md cupjd 8 "the CUDA JIT service")
else()
    message(STATUS "No go-md2man: the man pages are left out")
endif()
install(DIRECTORY ./ DESTINATION share/doc/cupj FILES_MATCHING PATTERN *.md PATTERN *.svg)
