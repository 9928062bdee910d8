#!/bin/sh
# Builds a Windows CPython in the given folder, with the tests' packages, to run under Wine.
# It needs Debian or Ubuntu on x86-64, unless Wine and the MinGW linker are there already.
set -eu
folder=$1

command -v micromamba >/dev/null || { echo "needs micromamba, to fetch Python" >&2; exit 1; }
if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-ld >/dev/null; then
    [ "$(id -u)" = 0 ] && root= || root=sudo
    $root apt-get update -qq
    $root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        wine wine64 binutils-mingw-w64-x86-64
fi

rm -rf "$folder"
micromamba create --yes --quiet --prefix "$folder/python" --platform win-64 \
    --channel conda-forge python=3.11
packages=$folder/python/Lib/site-packages
"$UV" pip install --quiet --target "$packages" --only-binary :all: \
    --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
    --requirements pyproject.toml --group windows

# Wine 8 lacks this library, from which extensions written in Rust take their random numbers.
printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' \
    >"$folder/random.def"
x86_64-w64-mingw32-as -o "$folder/empty.o" </dev/null
x86_64-w64-mingw32-ld --shared --entry 0 -o "$folder/python/bcryptprimitives.dll" \
    "$folder/empty.o" "$folder/random.def"

wine wineboot --init
wine winecfg -v win10
