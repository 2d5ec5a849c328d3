#!/usr/bin/env bash
# Check that the NEON kernels give the pinned digests, with an aarch64 Python under qemu-user.
#
#     scripts/check_arm.sh [FOLDER]
#
# Needs x86-64 Debian 12 and the environment that `python3 bootstrap.py test` makes. It installs nothing: packages are
# unpacked into FOLDER (by default .arm). Most of its time goes to compiling the kernels under emulation.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
mkdir -p "${1:-.arm}" && cd "${1:-.arm}"

unpack() {  # architecture, then packages; with their dependencies
    local state=$PWD/apt-$1
    mkdir -p "$state"/{lists/partial,archives/partial} && : > "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state"
        -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o "Dir::Cache::archives=$state/archives"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends -y "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$1"; done
}

if [ ! -e ready ]; then
    unpack amd64 qemu-user-static
    unpack arm64 python3.11 libstdc++6 libgomp1
    "$python" -m pip install --quiet --upgrade --target wheels --only-binary :all: --python-version 3.11 \
        --platform=manylinux_2_{17,26,27,28,31,34}_aarch64 --platform=manylinux2014_aarch64 "$project"
    rm -r wheels/tokenglass*
    touch ready
fi

# The emulated Python starts the compiler as a child, so it has to believe that it is this wrapper.
cat > python <<WRAPPER
#!/bin/sh
exec "$PWD/amd64/usr/bin/qemu-aarch64-static" -L "$PWD/arm64" -0 "$PWD/python" \\
    "$PWD/arm64/usr/bin/python3.11" "\$@"
WRAPPER
chmod +x python

rm -rf models
PYTHONPATH=$project/src:$project/tests "$python" -c '
import pinned
print(*pinned.save_all("models").values(), sep="\n")' > models.txt
mapfile -t models < models.txt

check() {  # the CPU to emulate, and whether it has the dot product, which tokenglass has to find out by itself
    QEMU_CPU=$1 PYTHONHOME=$PWD/arm64/usr PYTHONPATH=$project/src:$project/tests:$PWD/wheels \
        TOKENGLASS_CACHE=$PWD/cache ./python - "$2" "${models[@]}" <<'CHECK'
import os, platform, sys
import digests
from tokenglass.kernels.target import target

assert (platform.machine(), target().path, target().has("dotprod")) == ("aarch64", "NEON", sys.argv[1] == "yes")
found = digests.fingerprints(sys.argv[2:])
wrong = [name for name, pinned in digests.PINNED.items() if found[name] != pinned]
print(f"{os.environ['QEMU_CPU']} {target().features}: {len(found) - len(wrong)} of {len(found)} digests match", *wrong)
sys.exit(bool(wrong))
CHECK
}

check cortex-a72 no &
check neoverse-n1 yes
wait $!
