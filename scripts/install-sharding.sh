#!/usr/bin/env bash
# Installs TorchRec beside a Python's torch, with the build of FBGEMM that suits this machine.
set -euo pipefail
python=$1
pip=("$python" -m pip install --quiet --constraint "$(dirname "$0")/../constraints.txt")

if [ "$(uname)" != Linux ]; then
  echo "TorchRec is installed on Linux only, so models here must have one worker."
elif "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  "${pip[@]}" torchrec fbgemm-gpu
else
  # TorchRec asks for the CUDA build, which does not import here, so its needs are listed instead.
  "${pip[@]}" fbgemm-gpu-cpu iopath pyre-extensions tensordict torchmetrics tqdm
  "${pip[@]}" --no-deps torchrec
fi
