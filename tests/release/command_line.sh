#!/usr/bin/env bash
# Uses each option and view that the manual of release 0.1.0 has. Usage: command_line.sh TILE_COMPILE
set -Eeuo pipefail
trap 'echo "$0: this no longer holds: line $LINENO, called from ${BASH_LINENO[*]}" >&2' ERR
compile=$(realpath "$1")
kept=$(realpath "$(dirname "$0")/0.1.0")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

# Whether the command succeeds, and its output has the text.
gives() { "$compile" "${@:2}" >output && grep -qF -- "$1" output; }
axpy() { gives "$1" --output_file - "${@:2}" -- "$kept/axpy.traced.tile"; }
folds() { gives "$1" --output_file=- --target="cuda -arch=sm_90" "${@:2}" "$kept/folds.traced.tile"; }

gives --output_file --help
gives . --version
axpy 'int32_t axpy_kernel(' --verbose
axpy axpy_kernel --target '{"kind": "cuda"}' --kernel axpy --no-line-directives
[[ $(<output) != *"#line"* ]]
axpy 'const width = 64' --emit script:specialized --const width=64 --const=offset=1.5
axpy 'disable allow_vectorize' --emit script:legalized --pass-config allow_vectorize=false --pass-config allow_fence_proxy=1
folds '#line ' --emit source --verify --const n=40
folds folds_kernel --emit source:folds_kernel --dump-passes 2>passes
grep -q simplify passes
folds 'tile script' --emit script
folds 'kernel folds' --emit script:traced
folds 'stage optimized' --emit script:optimized
folds tails --emit report
folds '<svg' --emit layout
folds '<svg' --emit layout:tails
axpy -lineinfo --target cuda --emit backend_config
axpy -lineinfo --target cuda --emit backend_config:axpy_kernel
folds 'int32_t folds_launch(' --emit header
gives __global__ --output_file - "$kept/clustered.legalized.sm_90.tile"

if folds .entry --emit ptx 2>error; then
  folds .entry --emit ptx:folds_kernel
  folds folds_launch_error --emit launcher --target "cuda -arch=sm_80"
else
  grep -qi 'nvrtc' error
  echo "skipped the views that need NVRTC: $(cat error)"
fi

"$compile" --output_file folds.c "$kept/folds.traced.tile"
"${CC:-cc}" -E '-DTILE_ALLOCATE(bytes)=my_allocate(bytes)' '-DTILE_RELEASE(memory)=my_release(memory)' folds.c >output
grep -q my_allocate output
grep -q my_release output

status=0
"$compile" --output_file - --target auto "$kept/axpy.traced.tile" 2>error || status=$?
[ $status = 1 ]
grep -q '^tile compile-only error: ' error

mkdir folder
echo 'constexpr int step = STEP;' >folder/step.hpp
cat >kernels.cpp <<'END'
#include <step.hpp>
#include <tile/lang.hpp>
using namespace tile;
constexpr Const<"N"> N;
constexpr Const<"BN"> BN;
TILE_KERNEL(stepped, Tensor<float, N> X) {
  for (auto block : Kernel(N / BN))
    for (auto i : Parallel(BN)) X(block * BN + i) += step;
}
END
"$compile" -I folder -D STEP=5 --emit script:traced --output_file stepped.tile kernels.cpp
gives stepped --list stepped.tile

exporting=(--target c --const N:BN=2:1,4:2 stepped.tile)
"$compile" "${exporting[@]}" --emit header --output_file stepped.h
"$compile" "${exporting[@]}" --emit object --output_file stepped.o
cat >main.c <<'END'
#include "stepped.h"
int main(void) {
  float x[4] = {1, 2, 3, 4};
  const int32_t refusal = stepped_run(x, 1, 3);
  return !(refusal < 0 && *stepped_run_error(refusal) && stepped_run(x, 1, 2) == 0 && x[1] == 7 && x[2] == 3);
}
END
"${CC:-cc}" main.c stepped.o -fopenmp -lm -pthread -ldl -o main
./main
