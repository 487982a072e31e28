# shellcheck shell=bash
# Packages of any Debian release, to be unpacked and not installed. The downloads use this machine's mirror
# and keyring with an apt state of their own, so the system's sources stay as they are.

debian_mirror() {
    # shellcheck disable=SC2016  # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' \
        'Label: Debian' "Codename: $(os_release VERSION_CODENAME)" 'Identifier: Packages' | sed -n 1p
}

# open_release FOLDER CODENAME: fetches the release's lists into FOLDER, and sets `apt_options` to use them.
open_release() {
    local state=$1 mirror
    [[ $(debian_mirror) ]] || update_apt_once
    mirror=$(debian_mirror)
    [[ $mirror ]] || die "apt has no Debian mirror to get $2's packages from; add one to its sources"

    mkdir -p "$state"/{lists/partial,cache,empty}
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$state/sources.list"
    apt_options=(
        -qq
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/empty"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state/cache" -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)"
    )
    apt-get "${apt_options[@]}" update --error-on=any
}
