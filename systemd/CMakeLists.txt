# A unit names the daemon by its path, which is known only at install time. Where a package does not fix that
# path it has the bare name, which systemd looks up in /usr/local/bin and /usr/bin.
foreach(scope system user)
    install(CODE "
        get_filename_component(cupjd \"\${CMAKE_INSTALL_PREFIX}/bin/cupjd\" ABSOLUTE)
        if(${INSTALLING_INTO_A_PACKAGE} AND NOT cupjd STREQUAL /usr/bin/cupjd)
            set(cupjd cupjd)
        elseif(cupjd MATCHES \" \")
            set(cupjd \"\\\"\${cupjd}\\\"\")
        endif()
        configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${scope}/cupjd.service.in\"
            \"${CMAKE_CURRENT_BINARY_DIR}/${scope}/cupjd.service\" @ONLY)
        file(INSTALL \"${CMAKE_CURRENT_BINARY_DIR}/${scope}/cupjd.service\"
            DESTINATION \"\${CMAKE_INSTALL_PREFIX}/lib/systemd/${scope}\")")
    install(FILES ${scope}/cupjd.socket DESTINATION lib/systemd/${scope})
endforeach()
install(FILES cupjd.env DESTINATION share/cupj)
