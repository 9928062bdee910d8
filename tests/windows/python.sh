#!/bin/bash
# Runs the Windows CPython of prepare.sh. Under Wine it cannot start with a file as its output.
set -o pipefail
wine .venvs/windows/python/python.exe "$@" </dev/null 2>&1 | cat
