#!/bin/sh
# Installs a wheel, and then the committed tree by its git URL, each into a clean environment
# outside the checkout, and runs the README's first example and the gateway there.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$UV" build --quiet --wheel --out-dir dist "$root"
awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$root/README.md" >example.py

for source in "$work"/dist/*.whl "git+file://$root"; do
    "$UV" venv --quiet --clear --python "$PYTHON" env
    "$UV" pip install --quiet --python env "$source"
    env/bin/python example.py >output 2>errors || { cat errors; exit 1; }
    [ "$(grep -c '^Rebooted' output) $(grep -c '^Policy violation' output)" = "2 2" ]
    HOME=$work env/bin/python "$root/tests/installed_gateway.py" env/bin/mcpguard
    echo "installs and runs: ${source##*/}"
done
