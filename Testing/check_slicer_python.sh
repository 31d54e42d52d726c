#!/bin/sh
# Runs the tests that need no torch on Python 3.12, with only what Slicer 5.12 bundles, what the panels offer to install,
# and the test tools. Arguments go to pytest. Set PYTHON312 if `python3.12` isn't on the path.
set -eu
cd "$(dirname "$0")/.."
venv=.venv-slicer

if [ ! -x $venv/bin/python ]; then
    PYENV_VERSION=3.12 "${PYTHON312:-python3.12}" -m venv $venv
fi
$venv/bin/python -c 'import sys; assert sys.version_info[:2] == (3, 12), sys.version'
pip="$venv/bin/pip --quiet --disable-pip-version-check"
$pip install --no-compile -r Testing/slicer-bundled.txt -e . \
    pytest pytest-xdist hypothesis PySide6-Essentials slicer-core==5.12.4.0
$pip uninstall --yes matplotlib threadpoolctl # VTK's wheel and ours bring them along; Slicer has neither
for list in src/planmaps_slicer/packages/*.txt; do
    $pip install --no-compile --no-deps --only-binary=:all: -r "$list"
done
unset PYTHONDONTWRITEBYTECODE # or every process that a test starts would compile numpy anew
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec $venv/bin/python -m pytest -m "not torch" -n auto --maxprocesses 4 --dist loadfile "$@"
