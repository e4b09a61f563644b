#!/bin/bash
# check.sh CMAKE BUILD_FOLDER [CMAKE_OPTION...]: installs irc, moves it, and builds and runs a program against it.
set -euo pipefail
cmake=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$cmake" --install "$2" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/prefix"
manual=$work/prefix/share/doc/irc
examples=$manual/examples
grep -ohP '\]\(\.\./\K(examples|include)/[^)#]*' "$manual"/docs/*.md | (cd "$manual" && xargs ls -dL >/dev/null)
"$work/prefix/bin/irc" check "$examples/ltq.relay"
if grep -rE '#include.*(llvm|google|onnx_pb)' "$work/prefix/include"; then exit 1; fi

cp -r "$examples/package" "$work/source"
snippets=$(dirname "$0")/../cases/snippets.sh
bash "$snippets" docs/embedding.md cmake >>"$work/source/CMakeLists.txt"
printf '#include <irc/driver/Plugin.h>\nIRC_PLUGIN(compiler) {}\n' >"$work/source/MyPlugin.cpp"
"$cmake" -S "$work/source" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" "${@:3}"
"$cmake" --build "$work/build"
"$work/build/try_models" "$examples"/{ltq,qnn_rsqrt,multihead_q}.relay | tee "$work/results"
[[ $(grep -c ': Tensor' "$work/results") == 3 ]]
"$work/prefix/bin/irc" check "$examples/ltq.relay" --plugin "$work/build/libmy_plugin.so"
