# shellcheck shell=bash
# Installs what is missing, and builds. Source it from the top of the repository.

export PATH=$PATH:/usr/sbin:$PWD/.deps/bin:$PWD/.deps/conda/bin

say() {
    echo "==> $*" >&2
}

die() {
    echo "error: $*" >&2
    exit 1
}

os_release() (
    # shellcheck disable=SC1091
    source /etc/os-release && echo "${!1-}"
)

source scripts/lib/packages.sh
source scripts/lib/llhttp.sh

is_debian() {
    [[ $(os_release ID) == debian ]]
}

apt_as_root() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "this needs root and there is no sudo; as root, run: apt-get $*"
        command=(sudo "${command[@]}")
    fi
    "${command[@]}" >&2
}

update_apt_once() {
    [[ ${apt_is_updated-} ]] || apt_as_root update
    apt_is_updated=yes
}

# need_packages PACKAGE...: none of them may bring a service with it.
need_packages() {
    if ! is_debian; then
        say "This is not Debian, so nothing is installed. There it would be: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    update_apt_once
    apt_as_root install -y --no-install-recommends "${missing[@]}"
}

# Puts a package's program into .deps/bin, and installs only the libraries that it needs.
unpack_server() (
    local package=$1 program=$2 folder libraries
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    say "Unpacking $package into .deps/bin"
    (cd "$folder" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package")
    libraries=$(dpkg-deb --field "$folder"/*.deb Depends | tr , '\n' | sed -n '/libjs/d; /^ *lib/p' | paste -sd ,)
    apt_as_root satisfy -y --no-install-recommends "$libraries"
    dpkg-deb --extract "$folder"/*.deb "$folder/files"
    install -D -t .deps/bin "$folder/files/$program"
)

# need_servers PACKAGE:PROGRAM...
need_servers() {
    local server
    for server; do
        if command -v "${server##*/}" >/dev/null; then
            continue
        elif is_debian; then
            update_apt_once
            unpack_server "${server%:*}" "${server#*:}"
        else
            say "${server##*/} is missing; install it"
        fi
    done
}

# need_conda_servers PACKAGE:PROGRAM...
need_conda_servers() {
    local server
    for server; do
        [[ -x .deps/conda/bin/${server#*:} ]] && continue
        if command -v micromamba >/dev/null; then
            say "Installing ${*%:*} from conda-forge into .deps/conda"
            micromamba create -y -q -p "$PWD/.deps/conda" --override-channels -c conda-forge "${@%:*}"
        else
            say "micromamba is missing, so the tests that need ${*%:*} will be skipped"
        fi
        return
    done
}

need_libraries() {
    if ! is_debian; then
        say "This is not Debian, so nothing is installed. The build needs $BUILD_NEEDS"
    elif [[ $(os_release VERSION_ID) != 12 ]]; then
        need_packages "${BUILD_PACKAGES[@]}" libllhttp-dev
    else
        need_packages "${BUILD_PACKAGES[@]}"
        [[ -f .deps/llhttp/lib/libllhttp.a ]] || fetch_llhttp
    fi
}

# configure FOLDER MESON_OPTION...: sets a build folder up, or brings one that exists to these options.
configure() {
    local folder=$1 features=auto log
    is_debian && features=enabled
    local options=("-Dregistries=$features" "-Dzookeeper=$features" "${@:2}")
    if [[ -f $folder/build.ninja ]]; then
        log=$(meson configure "$folder" "${options[@]}" 2>&1) || die "$log"
    else
        log=$(meson setup "$folder" "${options[@]}" 2>&1) || die "$log"
    fi
}

build_release() {
    need_libraries
    configure build -Dbuildtype=release -Db_lto=true -Db_sanitize=none
    meson compile -C build ringway:executable >&2
}
