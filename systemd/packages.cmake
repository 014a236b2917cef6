# `cpack` makes a .deb and a tarball.

# Whoever has no root cannot install libraries, so the tarball carries those that a node may lack. The
# programs look in lib/cupj/bundled before the system's folders.
foreach(library IN LISTS cjson_LINK_LIBRARIES uv_LINK_LIBRARIES sqlite_LINK_LIBRARIES
        lz4_LINK_LIBRARIES sodium_LINK_LIBRARIES
        seccomp_LINK_LIBRARIES hiredis_LINK_LIBRARIES hiredis_ssl_LINK_LIBRARIES)
    if(library MATCHES "/lib(cjson|uv|sqlite3|lz4|sodium|seccomp|hiredis|hiredis_ssl)\\.so$")
        file(GLOB notices /usr/share/doc/lib${CMAKE_MATCH_1}*-dev/copyright
            /usr/share/doc/lib${CMAKE_MATCH_1}-dev/copyright)
        install(FILES ${notices} DESTINATION share/doc/cupj/bundled/${CMAKE_MATCH_1}
            COMPONENT bundled EXCLUDE_FROM_ALL)
        install(CODE "file(INSTALL \"${library}\" FOLLOW_SYMLINK_CHAIN
            DESTINATION \"\${CMAKE_INSTALL_PREFIX}/lib/cupj/bundled\")"
            COMPONENT bundled EXCLUDE_FROM_ALL)
    endif()
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/per-generator.cmake "
if(CPACK_GENERATOR STREQUAL TGZ)
    list(APPEND CPACK_INSTALL_CMAKE_PROJECTS \"${PROJECT_BINARY_DIR};cupj;bundled;/\")
endif()")

set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/per-generator.cmake)
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME cupj-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The cupj project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "One daemon compiles and links CUDA kernels for every process on a node.")
foreach(script postinst prerm postrm)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/${script})
endforeach()
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
