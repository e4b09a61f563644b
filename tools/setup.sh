#!/bin/bash
# Takes a fresh Debian 12 machine to a working irc. It installs only what is missing, as root or through sudo.
#
#   tools/setup.sh demo                  builds irc, and times the three kernels of examples/
#   tools/setup.sh test                  builds everything, and runs the tests
#   tools/setup.sh install PACKAGE...    installs these Debian packages too, and builds nothing
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

packages=(
  ccache clang-19 cmake graphviz lld-19 llvm-19-dev llvm-19-tools ninja-build patchelf pkgconf
  python3 python3-dev python3-numpy python3-pip python3-pytest
  libcli11-dev libdlpack-dev libfmt-dev libgmock-dev libgtest-dev libonnx-dev libonnx-testdata
  libprotobuf-dev libxxhash-dev libzip-dev libzstd-dev nlohmann-json3-dev protobuf-compiler zlib1g-dev
)
nanobind=3.1.0

install() {
  local missing=() sudo=() package
  for package in "${packages[@]}" "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "error: this script needs apt. Install the equivalents of these, then use CMake: ${missing[*]}" >&2
    exit 1
  fi
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "error: there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    sudo=(sudo)
  fi
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

build() {
  cmake --preset default --log-level WARNING
  cmake --build --preset default --parallel "$(nproc)" "$@"
}

case "${1:-}" in
  demo)
    install
    build --target irc_cli
    for kernel in ltq qnn_rsqrt multihead_q; do build/bin/irc bench "examples/$kernel.relay"; done
    ;;
  test)
    install
    if [[ ! -d build/python-tools/nanobind-$nanobind.dist-info ]]; then
      /usr/bin/python3 -m pip install --quiet --upgrade --target build/python-tools "nanobind==$nanobind"
    fi
    build
    ctest --preset default --parallel "$(nproc)"
    ;;
  install)
    install "${@:2}"
    ;;
  *)
    sed -n '2,6s/^# \?//p' tools/setup.sh >&2
    exit 2
    ;;
esac
