#!/bin/bash
# Builds the wheel, tries it where there is only NumPy, and runs all Python tests on it, those that need PyTorch too.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
root=$PWD
requirements=tests/python/torch/requirements.txt
tools=${XDG_CACHE_HOME:-$HOME/.cache}/irc/python-tests
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if ! cmp -s $requirements "$tools/requirements.txt"; then
  /usr/bin/python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --no-compile --requirement $requirements
  cp $requirements "$tools"
fi

# With the default preset's flags, ccache has nearly every object already.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CMAKE_CXX_COMPILER_LAUNCHER=ccache LDFLAGS=-fuse-ld=lld
"$tools/bin/pip" wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" \
  --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON .
cd "$scratch"
"$tools/bin/auditwheel" show --json irc_compiler-*.whl >audit.json
"$tools/bin/python" -c 'import json; needed = json.load(open("audit.json"))["external_libs"]; assert not needed, needed'

/usr/bin/python3 -m venv bare
bare/bin/pip install --quiet irc_compiler-*.whl
bare/bin/irc run "$root/examples/ltq.relay" --random
bare/bin/python - <<'EOF'
import irc_compiler as irc, ssl
assert irc.ops["add"](1, 2) == 3
assert any("/usr/lib/" in line and "libcrypto" in line for line in open("/proc/self/maps")), "ssl got our libcrypto"
EOF

"$tools/bin/pip" install --quiet --no-deps --target package irc_compiler-*.whl
PYTHONPATH=$scratch/package "$tools/bin/python" -m pytest --quiet "$root/tests/python"
