file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
foreach(source IN LISTS sources)
    configure_file(${source} ${PROJECT_BINARY_DIR}/lib/cupj/python/${source} COPYONLY)
endforeach()
install(DIRECTORY ./ DESTINATION lib/cupj/python FILES_MATCHING PATTERN *.py
    PATTERN __pycache__ EXCLUDE)
