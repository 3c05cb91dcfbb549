# Sourced by the scripts in this repository: installs what is missing, and says so.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${TILE_BUILD_FOLDER:-$root/build}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

refresh_packages() {
  [ -n "${packages_refreshed:-}" ] || as_root apt-get update -qq
  packages_refreshed=1
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. These, or their like, are needed: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing what is missing: ${missing[*]}"
  refresh_packages
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Where there is no CUDA toolkit, NVIDIA's wheels stand in: NVRTC, and the headers for the tests' stand-in driver.
install_nvrtc() {
  [ ! -f "${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h" ] || return 0
  local wheels=$build/cuda-wheels
  install_packages python3-venv
  python3 -m venv "$wheels"
  echo "Installing NVRTC into $wheels"
  "$wheels/bin/pip" -q install --only-binary :all: nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
  CUDA_HOME=$("$wheels/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia/cu13
  # NVRTC opens its library of built-in functions by name.
  export CUDA_HOME LD_LIBRARY_PATH=$CUDA_HOME/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# PyTorch for the CPU, with its own Python, pip and libtorch, in the folder $pytorch. conda-forge's is a download of
# 200 MB, and PyPI's, which is for CUDA, of gigabytes. The version is the oldest that tile's operators support.
install_pytorch() {
  pytorch=$build/pytorch
  mkdir -p "$build"
  # Scripts that run side by side may both ask for it.
  (
    flock 9
    [ ! -f "$pytorch/complete" ] || exit 0
    command -v micromamba >/dev/null || { echo "PyTorch is installed with micromamba. Install that first" >&2; exit 1; }
    echo "Installing PyTorch into $pytorch"
    rm -rf "$pytorch"
    micromamba create --quiet --yes --no-pyc --prefix "$pytorch" --override-channels --channel conda-forge \
      python=3.12 'pytorch=2.10.0=cpu_generic*' numpy pip >/dev/null && touch "$pytorch/complete"
  ) 9>"$pytorch.lock"
}

# install_python_packages PYTHON FOLDER ARGUMENT... makes FOLDER an environment with what pip installs from the arguments.
# It sees the packages of any PYTHON but the system's.
install_python_packages() {
  local wanted shared=()
  wanted=$(echo "${@:3}"; for word in "${@:3}"; do [ ! -f "$word" ] || cat "$word"; done)
  [ "$(cat "$2/installed" 2>/dev/null)" != "$wanted" ] || return 0
  if [ "$1" = python3 ]; then install_packages python3-venv; else shared=(--system-site-packages); fi
  echo "Installing Python packages into $2"
  "$1" -m venv "${shared[@]}" "$2"
  "$2/bin/pip" -q --disable-pip-version-check install "${@:3}"
  echo "$wanted" >"$2/installed"
}

# Installs the build's packages and those given, and configures the build folder.
configure() {
  install_packages g++ cmake ninja-build libboost-dev libfmt-dev catch2 "$@"
  local options=()
  if [ ! -f "$build/CMakeCache.txt" ]; then
    options+=(-G Ninja -DTILE_UNITY_BUILD=ON)
    if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  [ -z "${TILE_WARNINGS_AS_ERRORS:-}" ] || options+=(-DTILE_WARNINGS_AS_ERRORS=ON)
  options+=("-DTILE_REQUIRE_NVRTC=${TILE_REQUIRE_NVRTC:-OFF}")
  cmake -S "$root" -B "$build" "${options[@]}" >/dev/null
}

build_targets() { cmake --build "$build" --parallel "$(nproc)" --target "$@"; }
