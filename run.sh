#!/usr/bin/env bash
# Sets up .venv, then runs the demo (./run.sh) or the tests (./run.sh test [pytest's arguments]).
set -euo pipefail
cd "$(dirname "$0")"

# What the tests need: Qt and VTK's libraries, CMake, and the peers that check exported DICOM.
DEBIAN_PACKAGES=(cmake make git libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon0
    fonts-dejavu-core libegl-mesa0 libgl1-mesa-dri dicom3tools plastimatch)

install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

install_torch() {
    .venv/bin/python -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' && return
    # On Linux the usual build brings gigabytes of CUDA, which is of no use without a GPU.
    if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then
        install "torch==2.13.0+cpu" 2>/dev/null || install torch --index-url https://download.pytorch.org/whl/cpu
    fi
}

install_debian_packages() {
    command -v apt-get >/dev/null || return 0
    local missing=() sudo=""
    for package in "${DEBIAN_PACKAGES[@]}"; do
        [ -n "$(dpkg-query -W -f '${db:Status-Status}' "$package" "${package}t64" 2>/dev/null | grep -v not-)" ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -eq 0 ] && return
    [ "$(id -u)" -eq 0 ] || sudo=sudo
    echo "Installing ${missing[*]}"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

case "${1:-demo}" in
demo) extras=torch,excel ;;
test) extras=test ;;
*) echo "Usage: ./run.sh [test [pytest's arguments]]" >&2 && exit 2 ;;
esac

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
if ! cmp -s pyproject.toml ".venv/installed-$extras"; then
    echo "Installing into .venv"
    install_torch
    install --editable ".[$extras]"
    cp pyproject.toml ".venv/installed-$extras"
fi

.venv/bin/python -m compileall -q src # as a plain install does; it saves a tenth of a second a command

if [ "$extras" = test ]; then
    install_debian_packages
    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec .venv/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile "${@:2}"
fi
exec .venv/bin/planmaps demo demo --overwrite
