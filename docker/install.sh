#!/usr/bin/env bash
# Usage: install.sh cpu|gpu|horovod FOLDER
# All that an image installs, as an environment in FOLDER. It runs outside Docker too.
set -euo pipefail
kind=$1 folder=$2
cd "$(dirname "$0")/.."
export PIP_NO_CACHE_DIR=1
pip=("$folder/bin/python" -m pip install --quiet --constraint constraints.txt)

case $kind in
cpu)
  python3 -m venv "$folder"
  "${pip[@]}" pip
  "${pip[@]}" ".[airflow,delta,gcs,iceberg,kubernetes,postgres,s3]"
  scripts/install-sharding.sh "$folder/bin/python"
  scripts/install-tensorflow.sh "$folder/bin/python"
  ;;
gpu)
  python3 -m venv "$folder"
  "${pip[@]}" pip
  "${pip[@]}" ".[gcs,s3,sharding]"
  ;;
horovod)
  scripts/build-horovod.sh python3 "$folder"
  "${pip[@]}" --no-deps .
  ;;
*)
  echo "Usage: install.sh cpu|gpu|horovod FOLDER" >&2
  exit 2
  ;;
esac
"$folder/bin/ctrflow" --version
