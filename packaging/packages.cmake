# What CPack makes of a build tree. `./dev package` prepares the trees; see packages.sh.

# The programs look for libraries in lib/cupj/bundled, or else where they were linked from. They do
# so in the build tree too, since CMake pads a path that it is to replace with empty entries, which
# the loader takes for the current folder. A folder inside the checkout needs CMAKE_INSTALL_RPATH.
set(programs cupjd cupj-client cupj cupj-worker cupj-tools)
set_target_properties(${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
if(CUPJ_BUNDLE)
    set_target_properties(cupjd cupj-client PROPERTIES INSTALL_RPATH $ORIGIN/../lib/cupj/bundled)
    set_target_properties(cupj PROPERTIES INSTALL_RPATH $ORIGIN/cupj/bundled)
    set_target_properties(cupj-worker cupj-tools PROPERTIES INSTALL_RPATH $ORIGIN/bundled)
    install(DIRECTORY ${CUPJ_BUNDLE}/ DESTINATION . USE_SOURCE_PERMISSIONS)
else()
    set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_FILE_NAME cupj-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The cupj project")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_STRIP_FILES ON)
set(description "One daemon compiles and links CUDA kernels for every process on a node.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION ${description})
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
foreach(script postinst prerm postrm)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/systemd/debian/${script})
endforeach()
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${description})
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_COMPRESSION_TYPE xz)
set(CPACK_RPM_PACKAGE_REQUIRES_POST coreutils)
set(CPACK_RPM_PACKAGE_REQUIRES_PREUN coreutils)
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/rpm/post.sh)
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/rpm/preun.sh)
set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/rpm/postun.sh)
# Folders that other packages own.
foreach(folder lib/cmake lib/pkgconfig lib/systemd lib/systemd/system lib/systemd/user
        share/bash-completion share/bash-completion/completions share/pkgconfig
        share/man share/man/man1 share/man/man3 share/man/man7 share/man/man8)
    list(APPEND CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/${folder})
endforeach()
# What is in lib/cupj is private. Above all, the preload must not pass for a provider of NVRTC.
string(JOIN "\n" CPACK_RPM_SPEC_MORE_DEFINE
    "%define __provides_exclude_from ^/usr/lib/cupj/"
    "%define __requires_exclude -cupj[.]so|pkg-config"
    "%define __os_install_post %{nil}"
    "%define _build_id_links none")

# Where RPMs are used, pkg-config looks in lib64/ and share/, and not in lib/.
install(FILES ${PROJECT_BINARY_DIR}/client/cupj.pc DESTINATION share/pkgconfig
    COMPONENT rpm EXCLUDE_FROM_ALL)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/per-generator.cmake)
file(WRITE ${CPACK_PROJECT_CONFIG_FILE} "
if(CPACK_GENERATOR STREQUAL RPM)
    list(APPEND CPACK_INSTALL_CMAKE_PROJECTS \"${PROJECT_BINARY_DIR};cupj;rpm;/\")
endif()")

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
