# shellcheck shell=bash
# What the scripts share. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Debian's, which sees the packages installed below, whatever else is on the PATH.
# shellcheck disable=SC2034
python=/usr/bin/python3
PATH=$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1

# Installs those of the named Debian packages that are missing. Only this needs root.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian; make sure that the equivalents of these are installed: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

install_test_packages() {
    install_packages libcmocka-dev python3-pytest dpdk-dev tcpdump tshark iproute2 bpftool \
        iputils-ping ethtool util-linux binutils nftables curl iperf3 traceroute tmux \
        python3-pytest-xdist python3-jsonschema python3-yaml dpkg-dev mandoc man-db systemd \
        netbase clang qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
}

# Unpacks a Debian package into build-tools/ unless its program is there or installed. Installing
# a server would also start it, on every address.
unpack_package() {
    local package=$1 folder=$root/build-tools
    PATH=$PATH:$folder/usr/bin
    command -v "$package" >/dev/null && return
    if ! command -v dpkg-deb >/dev/null; then
        echo "This is not Debian; the tests that need $package will be skipped" >&2
        return
    fi
    mkdir -p "$folder"
    ((EUID != 0)) || apt-get update -qq >&2
    (cd "$folder" && apt-get download -qq "$package" >&2 && dpkg-deb -x "$package"_*.deb .) ||
        echo "Cannot fetch $package (try apt-get update); its tests will be skipped" >&2
    rm -f "$folder"/*.deb
}

# Runs a command or function only on CPU time that nothing else wants.
in_spare_time() (
    chrt --idle --pid 0 $BASHPID || true
    "$@"
)

# [only=TARGETS] build_in FOLDER [MESON OPTION]...
build_in() {
    local folder=$root/$1
    shift
    local compiler=(llvm-19-dev) scanner=libhyperscan-dev
    [[ " $* " == *" -Dllvm=false "* ]] && compiler=()
    [[ $(uname -m) == x86_64 ]] || scanner=libvectorscan-dev
    install_packages gcc libc6-dev meson ninja-build pkgconf libdpdk-dev "${compiler[@]}" \
        libjansson-dev libpcap-dev libbpf-dev libelf-dev libxdp-dev libnuma-dev zlib1g-dev \
        $scanner libpcre2-dev libxml2-dev libpfm4-dev libncurses-dev libmicrohttpd-dev
    local log setup=(meson setup "$folder" "$root" "$@")
    [[ -f $folder/build.ninja ]] && setup=(meson configure "$folder" "$@")
    if [[ -d $folder && ! -w $folder ]]; then
        echo "$folder belongs to another user; remove it, or build as that user" >&2
        return 1
    fi
    if ! log=$("${setup[@]}"); then
        echo "$log" >&2
        return 1
    fi
    # shellcheck disable=SC2086
    ninja -C "$folder" ${only-} >&2
}
