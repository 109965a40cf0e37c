#!/usr/bin/env bash
# Usage: build-triton.sh PYTHON FOLDER
# Makes FOLDER/bin/tritonserver: the real server from NVIDIA's PyTriton wheel, for Linux without
# Docker. It has ensembles and the Python backend, and no other.
set -euo pipefail
python=$1 folder=$2
stamp="$("$python" -V) $(cksum <"$0")"
[ "$(cat "$folder/.built" 2>/dev/null)" = "$stamp" ] && exit 0

echo "Building Triton in $folder"
"$python" -m venv --clear "$folder"
# With NumPy 2 the models report ready, and then crash on the first string.
"$folder/bin/python" -m pip install --quiet numpy==1.26.4 onnxruntime==1.22.1 'tritonclient[grpc,http]==2.60.0'
"$folder/bin/python" -m pip install --quiet --no-deps --target "$folder/wheel" nvidia-pytriton==0.7.0

server=$folder/wheel/pytriton/tritonserver
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
libraries=$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')
install -m 755 "$server/python_backend_stubs/$version/triton_python_backend_stub" "$server/backends/python/"
chmod +x "$server/bin/tritonserver"
{
  echo '#!/usr/bin/env bash'
  printf 'export PATH=%q:$PATH\n' "$folder/bin"
  printf 'export LD_LIBRARY_PATH=%q:%q\n' "$folder/wheel/nvidia_pytriton.libs" "$libraries"
  printf 'exec %q --backend-directory %q "$@"\n' "$server/bin/tritonserver" "$server/backends"
} >"$folder/bin/tritonserver"
chmod +x "$folder/bin/tritonserver"
echo "$stamp" >"$folder/.built"
