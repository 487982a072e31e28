# shellcheck shell=bash
# Debian 12's llhttp accepts framing that a proxy must refuse, so there it comes from Debian 13.

debian_mirror() {
    # shellcheck disable=SC2016  # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' \
        'Label: Debian' 'Codename: bookworm' 'Identifier: Packages' | sed -n 1p
}

# Unpacks Debian 13's header and static library into .deps/llhttp. The download uses this machine's mirror
# and keyring with an apt state of its own, so the system's sources stay as they are.
fetch_llhttp() (
    local mirror state
    [[ $(debian_mirror) ]] || update_apt_once
    mirror=$(debian_mirror)
    [[ $mirror ]] || die "apt has no Debian mirror to get llhttp from; add one to its sources"

    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    mkdir -p "$state"/{lists/partial,cache,empty}
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
        >"$state/sources.list"
    local options=(
        -qq
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/empty"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state/cache" -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)"
    )

    say "Getting llhttp from Debian 13"
    apt-get "${options[@]}" update --error-on=any
    (cd "$state" && apt-get "${options[@]}" download libllhttp-dev)
    dpkg-deb --extract "$state"/libllhttp-dev_*.deb "$state/files"
    install -D -m 644 "$state/files/usr/include/llhttp.h" .deps/llhttp/include/llhttp.h
    install -D -m 644 "$state"/files/usr/lib/*/libllhttp.a .deps/llhttp/lib/libllhttp.a
)
