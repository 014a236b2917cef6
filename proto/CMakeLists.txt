folder_sources(sources .)
add_library(proto OBJECT ${sources})
target_link_libraries(proto PUBLIC PkgConfig::cjson ${CMAKE_DL_LIBS} INTERFACE $<TARGET_OBJECTS:util>)
