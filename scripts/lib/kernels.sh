# shellcheck shell=bash
# Runs a command under a Debian release's own kernel, in qemu with software emulation. The guest has no
# network card. It sees this machine's files read-only, so it needs no system of its own.

source scripts/lib/releases.sh

# shellcheck disable=SC2034  # scripts/test installs them.
KERNEL_PACKAGES=(busybox-static cpio qemu-system-x86 xz-utils)

# fetch_kernel CODENAME FOLDER: leaves vmlinuz there, and under root/ the modules that guest-init loads.
fetch_kernel() (
    local folder=$2 state package
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    say "Getting the kernel of $1"
    open_release "$state" "$1"
    package=$(apt-cache "${apt_options[@]}" show linux-image-amd64 | sed -n 's/^Depends: \([^ ]*\).*/\1/p')
    (cd "$state" && apt-get "${apt_options[@]}" download "$package")
    dpkg-deb --extract "$state"/linux-image-*.deb "$state/files"

    local modules=$folder/root/lib/modules/${package#linux-image-}
    mkdir -p "$modules"
    find "$state/files" -regextype posix-extended \
        -regex '.*/((virtio|9p|netfs|fscache)/[^/]*|nf_tables|nfnetlink|[^/]*crc32c[^/]*)\.ko(\.xz)?' \
        -exec cp -t "$modules" {} +
    find "$modules" -name '*.xz' -exec unxz --force {} +
    cp "$state"/files/boot/vmlinuz-* "$folder/vmlinuz"
)

# run_on_kernel CODENAME COMMAND...: runs it in the current folder, and fails if it does.
run_on_kernel() {
    local folder=build-kernels/$1
    [[ -f $folder/vmlinuz ]] || fetch_kernel "$1" "$folder"
    install -D -t "$folder/root/bin" "$(command -v busybox)"
    install scripts/lib/guest-init "$folder/root/init"
    printf 'cd %q && %s\n' "$PWD" "$(printf '%q ' "${@:2}")" >"$folder/root/command"
    (cd "$folder/root" && find . | cpio --quiet --create --format=newc) >"$folder/initrd"

    qemu-system-x86_64 -accel tcg -cpu max,la57=off -smp "$(nproc)" -m 3G -nodefaults -display none \
        -no-reboot -serial stdio -kernel "$folder/vmlinuz" -initrd "$folder/initrd" \
        -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        </dev/null | tee "$folder/console.log"
    grep -q '^The command ended with status 0' "$folder/console.log"
}
