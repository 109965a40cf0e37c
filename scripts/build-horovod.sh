#!/usr/bin/env bash
# Usage: build-horovod.sh PYTHON FOLDER
# Makes FOLDER/bin/python: an interpreter with TensorFlow and Horovod on Gloo, and without torch.
set -euo pipefail
python=$1 folder=$2
pins=$(dirname "$0")/horovod-requirements.txt
stamp=$(cat "$0" "$pins" | cksum)
[ "$(cat "$folder/.built" 2>/dev/null)" = "$stamp" ] && exit 0

for tool in cmake g++; do
  command -v $tool >/dev/null || { echo "Building Horovod needs $tool. Install it." >&2; exit 2; }
done
echo "Building Horovod in $folder. This takes about seven minutes of CPU time."
"$python" -m venv --clear "$folder"
pip=("$folder/bin/python" -m pip --quiet)
"${pip[@]}" install --upgrade pip
"${pip[@]}" install --no-deps --requirement "$pins"

wheels=$folder-wheels/$("$python" -V | tr -d ' ')-$(grep '^tensorflow' "$pins" | cksum | cut -d' ' -f1)
if ! compgen -G "$wheels/horovod-*.whl" >/dev/null; then
  HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_MXNET=1 \
    HOROVOD_WITHOUT_PYTORCH=1 CMAKE_POLICY_VERSION_MINIMUM=3.5 MAKEFLAGS=-j$(getconf _NPROCESSORS_ONLN) \
    "${pip[@]}" wheel --no-deps --no-build-isolation --no-cache-dir --wheel-dir "$wheels" horovod==0.28.1
fi
"${pip[@]}" install --no-deps "$wheels"/horovod-*.whl
echo "$stamp" >"$folder/.built"
