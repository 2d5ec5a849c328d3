#!/usr/bin/env bash
# Install the wheel on Windows Python under Wine, and run scripts/check_windows.py there.
#
#     scripts/check_windows.sh [FOLDER]
#
# Needs x86-64 Debian 12 with wine, wine64 and binutils-mingw-w64-x86-64, micromamba, and the environment that
# `python3 bootstrap.py test` makes. Everything else goes into FOLDER (by default .windows).
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
mkdir -p "${1:-.windows}" && cd "${1:-.windows}"
export WINEPREFIX=$PWD/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n
unset PYTHONPATH PYTHONPYCACHEPREFIX PYTHONDONTWRITEBYTECODE

install() {
    "$python" -m pip install --quiet --upgrade --target python/Lib/site-packages --only-binary :all: \
        --python-version 3.12 --platform win_amd64 "$@"
}

if [ ! -e ready ]; then
    micromamba create -q -y -p "$PWD/python" --platform win-64 -c conda-forge python=3.12
    install "$project" colorama  # pip reads markers as on this machine, and so would miss colorama
    WINEDLLOVERRIDES= wine winecfg -v win10
    # Wine 8 lacks WMI, and the source of random bytes that extensions written in Rust use.
    rm python/DLLs/_wmi.pyd
    printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > forward.def
    x86_64-w64-mingw32-ld --shared --entry 0 -o python/bcryptprimitives.dll forward.def
    touch ready
fi
install --no-deps "$project"

rm -rf models work && mkdir work
PYTHONPATH=$project/tests "$python" -c '
import shutil, huggingface_hub, pinned, tiny
pinned.save_all("models")
shutil.copytree(huggingface_hub.snapshot_download(tiny.SMOL, allow_patterns=["*.json", "model.safetensors"]), "work/smol")'
cd work
"$python" -m tokenglass run "Name a river." -m ./smol --seed 1 --max-tokens 8 --no-record --json > linux.json
WINEPATH=$(winepath -w ../python/Library/bin) wine ../python/python.exe "$project/scripts/check_windows.py" < /dev/null 2>&1 | cat
