#!/bin/sh
# Installs planmaps outside the checkout, from a built wheel and from the git URL of its last commit, and runs the demo.
# Where the two install the very same files, one demo serves both.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv

venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$root"
for source in wheels/*.whl "git+file://$root"; do
    echo "Installing from $source"
    venv/bin/pip install --quiet --no-compile "$source"
    grep -v -e direct_url.json -e __pycache__ venv/lib/*/site-packages/planmaps-*.dist-info/RECORD >installed
    if ! cmp -s installed demonstrated; then
        venv/bin/planmaps demo demo
        test -s demo/report.html
        rm -r demo
        mv installed demonstrated
    fi
    venv/bin/pip uninstall --quiet --yes planmaps
done
