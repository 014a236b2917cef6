# shellcheck shell=bash disable=SC2154
# Part of ./dev: makes the packages. They are built under packages/ in the build tree, and left at its top.

# pack TREE GENERATORS
pack() {
    (cd "$1" && cpack -G "$2" -B "$1/packed")
    find "$1/packed" -maxdepth 1 -type f -exec mv -t "$build" {} +
}

make_deb() {
    local tree=$build/packages/deb
    need_packages "${BUILD_PACKAGES[@]}" "${DEB_PACKAGES[@]}"
    need_kit "$tree-kit" fill_deb_kit
    say "Making the .deb"
    rm -f "$build"/cupj_*.deb
    PKG_CONFIG_PATH=$kit/pkgconfig cmake -S . -B "$tree" -G Ninja --log-level=WARNING \
        -DBUILD_TESTING=OFF -DCUPJ_BUNDLE="$kit/bundle" "$@"
    cmake --build "$tree"
    pack "$tree" DEB
}

# One build serves all three: scikit-build-core makes it for the wheel, and CPack packs it twice more.
make_portable_packages() {
    local tree=$build/packages/portable
    need_packages "${RPM_PACKAGES[@]}"
    need_portable_compiler
    need_kit "$tree-kit" fill_portable_kit
    pip_install "${WHEEL_TOOLS[@]}"

    say "Making the wheel"
    rm -f "$build"/cupj-*.{whl,rpm,tar.gz} "$tree"/cupj-*.whl
    CC=$portable_cc PKG_CONFIG_LIBDIR=$kit/pkgconfig PKG_CONFIG_PATH='' SKBUILD_BUILD_DIR=$tree \
        SKBUILD_CMAKE_DEFINE=CUPJ_BUNDLE=$kit/bundle SKBUILD_CMAKE_ARGS=$(IFS=';' && echo "$*") \
        pip_run wheel --no-build-isolation --no-deps --wheel-dir "$tree" .
    # auditwheel finds nothing to add. It checks every symbol against the policy, and gives the tag.
    PATH=$venv/bin:$PATH auditwheel repair --only-plat --plat manylinux_2_28_x86_64 \
        --wheel-dir "$build" "$tree"/cupj-*.whl

    say "Making the RPM and the tarball"
    pack "$tree" 'RPM;TGZ'
}

run_package() {
    make_deb "$@"
    make_portable_packages "$@"
    say "The packages"
    printf '%s\n' "$build"/cupj[-_]*.{deb,whl,rpm,tar.gz}
}

run_cross() {
    local root=$deps/arm64
    need_packages "${BUILD_PACKAGES[@]}" "${CROSS_PACKAGES[@]}"
    need_arm64_libraries "$root"
    PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig \
        CMAKE_TOOLCHAIN_FILE=$PWD/packaging/aarch64.cmake \
        cmake -S . -B "$build/aarch64" -G Ninja --log-level=WARNING -DBUILD_TESTING=OFF \
        -DCMAKE_SYSROOT="$root" "$@"
    cmake --build "$build/aarch64"
}
