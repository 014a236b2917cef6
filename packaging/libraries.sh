# shellcheck shell=bash disable=SC2154
# Part of ./dev: the compilers and libraries that packages are built with.
#
# A kit is a folder with include/, lib/ and pkgconfig/ to build against, and bundle/ to install with
# the programs. A bundled library is renamed, as libcjson.so.1 to libcjson-cupj.so.1. So the loader
# never takes it for a job's own, nor one in $LD_LIBRARY_PATH for it.

CONDA_COMPILER=(gcc_impl_linux-64=14 sysroot_linux-64=2.28)
CONDA_LIBRARIES=(libuv=1 openssl=3 lz4-c=1 libsqlite=3 libseccomp=2 libsystemd0)
# Neither conda-forge nor Debian 12 has hiredis's SSL library. Its makers' Python package has the source.
HIREDIS_PACKAGE=hiredis==3.5.0

# need_conda FOLDER ARGUMENT...: makes that environment, unless it is there.
need_conda() {
    local folder=$1
    shift
    [[ $(cat "$folder/made.txt" 2>/dev/null) != "$*" ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "./dev: this needs micromamba, which is not on PATH, to fetch $*." \
            "Install it, and try again." >&2
        exit 1
    fi
    say "Fetching $*"
    rm -rf "$folder"
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$folder" \
        --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/made.txt"
}

# Sets $portable_cc, a compiler for glibc 2.28 and Linux 4.18.
need_portable_compiler() {
    local folder
    folder=$(realpath -m "$deps/conda/compiler")
    need_conda "$folder" "${CONDA_COMPILER[@]}"
    portable_cc=$folder/bin/x86_64-conda-linux-gnu-gcc
    # As it comes, it gives every program a run path into its own folder.
    sed -i 's/%{!static:-rpath [^}]*}//' "$("$portable_cc" -print-file-name=specs)"
}

# Sets $hiredis, the folder of its source.
need_hiredis_source() {
    local folder=$deps/$HIREDIS_PACKAGE
    hiredis=$folder/vendor/hiredis
    [[ ! -d $hiredis ]] || return 0
    say "Fetching the source of hiredis"
    pip_run download --no-deps --no-binary hiredis --dest "$folder" "$HIREDIS_PACKAGE"
    tar -x -f "$folder"/hiredis-*.tar.gz -C "$folder" --strip-components=1 --no-same-owner
}

# need_kit FOLDER FILLER: sets $kit, and has FILLER fill it unless it is newer than this script.
need_kit() {
    kit=$1
    [[ ! $kit/made -nt ${BASH_SOURCE[0]} ]] || return 0
    rm -rf "$kit"
    mkdir -p "$kit"/{include,lib,pkgconfig,bundle/lib/cupj/bundled}
    pip_install "${BUNDLING_TOOLS[@]}"
    PATH=$venv/bin:$PATH "$2"
    touch "$kit/made"
}

# kit_add_library MODULE FILE: bundles a shared library, which pkg-config then knows as MODULE.
# Add a library after those that it needs.
kit_add_library() {
    local soname name copy needed
    soname=$(patchelf --print-soname "$2")
    name=${soname%%.so*}
    copy=$kit/bundle/lib/cupj/bundled/${soname/.so/-cupj.so}
    install -m 755 "$2" "$copy"
    strip --strip-unneeded "$copy"
    for needed in $(patchelf --print-needed "$copy"); do
        [[ ! -e $kit/lib/${needed%%.so*}.so ]] ||
            patchelf --replace-needed "$needed" "${needed/.so/-cupj.so}" "$copy"
    done
    patchelf --set-soname "${copy##*/}" "$copy"
    patchelf --set-rpath "\$ORIGIN" "$copy"
    ln -s "$copy" "$kit/lib/$name.so"
    ln -s "$copy" "$kit/lib/"
    cat >"$kit/pkgconfig/$1.pc" <<END
Name: $1
Description: bundled with cupj
Version: ${soname#*.so.}
Cflags: -I"$kit/include"
Libs: -L"$kit/lib" -l${name#lib}
END
}

# kit_add_notices NAME FILE...
kit_add_notices() {
    install -D -m 644 -t "$kit/bundle/share/doc/cupj/bundled/$1" "${@:2}"
}

# kit_add_hiredis COMPILER FLAG...: the flags say where OpenSSL is.
kit_add_hiredis() {
    need_hiredis_source
    local objects=$kit/objects
    local compile=("$@" -O2 -fPIC -fstack-protector-strong -fmacro-prefix-map="$hiredis/=" -shared)
    mkdir "$objects"
    "${compile[@]}" "$hiredis"/{alloc,async,hiredis,net,read,sds}.c \
        -Wl,-soname,libhiredis.so.1 -o "$objects/libhiredis.so"
    "${compile[@]}" "$hiredis/ssl.c" "$objects/libhiredis.so" -lssl -lcrypto \
        -Wl,-soname,libhiredis_ssl.so.1 -o "$objects/libhiredis_ssl.so"
    kit_add_library hiredis "$objects/libhiredis.so"
    kit_add_library hiredis_ssl "$objects/libhiredis_ssl.so"
    install -D -m 644 -t "$kit/include/hiredis" "$hiredis"/*.h
    # It parses numbers with ffc, whose licence is that header's opening comment.
    sed '\|^//|!Q' "$hiredis/ffc.h" >"$objects/COPYING.ffc"
    kit_add_notices hiredis "$hiredis/COPYING" "$objects/COPYING.ffc"
}

# For the .deb, which takes all else from the system: a hiredis with TLS, if the system's has none.
fill_deb_kit() {
    pkg-config --exists hiredis_ssl || kit_add_hiredis cc
}

# A conda package leaves its licences in micromamba's cache. SQLite, in the public domain, has none.
kit_add_conda_notices() {
    local record unpacked notices
    for record in "$1"/conda-meta/"$2"-[0-9]*.json; do
        unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")
        mapfile -t notices < <(find "$unpacked/info" -path '*/info/licenses/*' -type f)
        kit_add_notices "${unpacked##*/}" "$unpacked/info/about.json" "${notices[@]}"
    done
}

# For the wheel, the RPM and the tarball: every library but the C library.
fill_portable_kit() {
    local conda=$kit/conda package
    # OpenSSL reads settings and loads modules from under its prefix, so that must be root's on every node.
    need_conda "$conda" "${CONDA_LIBRARIES[@]}" --relocate-prefix /usr/lib/cupj
    cp -RL "$conda/include/." "$kit/include"
    kit_add_library libuv "$conda/lib/libuv.so"
    kit_add_library libcrypto "$conda/lib/libcrypto.so"
    kit_add_library libssl "$conda/lib/libssl.so"
    kit_add_library liblz4 "$conda/lib/liblz4.so"
    kit_add_library sqlite3 "$conda/lib/libsqlite3.so"
    kit_add_library libseccomp "$conda/lib/libseccomp.so"
    kit_add_library libsystemd "$conda/lib/libsystemd.so.0"
    for package in "${CONDA_LIBRARIES[@]}"; do kit_add_conda_notices "$conda" "${package%=*}"; done

    # conda-forge lacks libsystemd's headers, and cJSON. Debian 12's cJSON needs only glibc 2.14.
    cp -R /usr/include/{systemd,cjson} "$kit/include"
    kit_add_library libcjson "$(cc -print-file-name=libcjson.so)"
    kit_add_notices cjson /usr/share/doc/libcjson1/copyright

    # xxHash is compiled in from its header.
    cp /usr/include/xxhash.h "$kit/include"
    sed '/^Libs:/d; s|^Cflags:.*|Cflags: -I"'"$kit"'/include"|' \
        "$(pkg-config --variable=pcfiledir libxxhash)/libxxhash.pc" >"$kit/pkgconfig/libxxhash.pc"
    kit_add_notices xxhash /usr/share/doc/libxxhash-dev/copyright

    kit_add_hiredis "$portable_cc" -I"$kit/include" -L"$kit/lib"
}

# need_arm64_libraries FOLDER: unpacks Debian's there. apt gets a state of its own for that, so the
# system gains no foreign architecture.
need_arm64_libraries() {
    local root=$1 package link
    [[ $(cat "$root/made.txt" 2>/dev/null) != "${LIBRARY_PACKAGES[*]}" ]] || return 0
    say "Fetching ${LIBRARY_PACKAGES[*]} for arm64"
    rm -rf "$root"
    mkdir -p "$root"/apt/{lists,archives}/partial
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt"
        -o Debug::NoLocking=true)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${LIBRARY_PACKAGES[@]}"
    for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    find "$root" -lname '/*' | while read -r link; do
        ln -sfn "$root$(readlink "$link")" "$link"
    done
    rm -rf "$root/apt"
    echo "${LIBRARY_PACKAGES[*]}" >"$root/made.txt"
}
