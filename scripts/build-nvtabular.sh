#!/usr/bin/env bash
# Usage: build-nvtabular.sh PYTHON FOLDER
# Makes FOLDER/bin/python: an interpreter with NVTabular on the CPU, for `etl.engine: nvtabular`.
set -euo pipefail
python=$1 folder=$2
pins=$(dirname "$0")/nvtabular-requirements.txt
stamp=$(cat "$0" "$pins" | cksum)
[ "$(cat "$folder/.built" 2>/dev/null)" = "$stamp" ] && exit 0

# pandas 1.5, which NVTabular needs, ends at Python 3.11.
for candidate in "$python" python3.11 /usr/bin/python3.11 ""; do
  "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null && break
done
[ -n "$candidate" ] || { echo "NVTabular needs Python 3.11. Put python3.11 on the PATH." >&2; exit 2; }

echo "Building NVTabular in $folder"
"$candidate" -m venv --clear "$folder"
"$folder/bin/python" -m pip install --quiet --no-deps --requirement "$pins"
echo "$stamp" >"$folder/.built"
