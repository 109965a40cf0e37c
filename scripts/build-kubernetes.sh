#!/usr/bin/env bash
# Usage: build-kubernetes.sh FOLDER
# A Kubernetes API server, etcd and Compose, which validate pods and docker/ without an engine.
set -euo pipefail
folder=$1
stamp=$(cksum <"$0")
[ "$(cat "$folder/.built" 2>/dev/null)" = "$stamp" ] && exit 0

command -v micromamba >/dev/null || { echo "make kubernetes needs micromamba." >&2; exit 1; }
echo "Installing Kubernetes' API server in $folder"
micromamba create --yes --prefix "$folder" --channel conda-forge \
  kubernetes-server etcd docker-compose >/dev/null
echo "$stamp" >"$folder/.built"
