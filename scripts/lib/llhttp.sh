# shellcheck shell=bash
# Debian 12's llhttp accepts framing that a proxy must refuse, so there it comes from Debian 13.

source scripts/lib/releases.sh

# Unpacks Debian 13's header and static library into .deps/llhttp.
fetch_llhttp() (
    local state
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    say "Getting llhttp from Debian 13"
    open_release "$state" trixie
    (cd "$state" && apt-get "${apt_options[@]}" download libllhttp-dev)
    dpkg-deb --extract "$state"/libllhttp-dev_*.deb "$state/files"
    install -D -m 644 "$state/files/usr/include/llhttp.h" .deps/llhttp/include/llhttp.h
    install -D -m 644 "$state"/files/usr/lib/*/libllhttp.a .deps/llhttp/lib/libllhttp.a
)
