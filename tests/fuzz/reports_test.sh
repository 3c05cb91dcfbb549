#!/usr/bin/env bash
# What tile_fuzz, the first argument, reports when the C compiler is slow, or its code hangs, crashes or is wrong.
set -euo pipefail
fuzz=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# expect STATUS TEXT COMPILER OPTION...: runs one kernel, with the shell command COMPILER as the C compiler.
expect() {
  local status=0 output own
  own=$(mktemp -d -p "$folder")
  printf '#!/bin/sh\ncase "$*" in *-shared*) %s ;; *) cc "$@" ;; esac\n' "$3" >"$own/cc"
  chmod +x "$own/cc"
  output=$(CC=$own/cc TILE_CACHE_DIR=$own "$fuzz" --count 1 "${@:4}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] && return
  printf 'expected status %s and `%s`, but got %s and:\n%s\n' "$1" "$2" "$status" "$output"
  exit 1
}

# A compiler that replaces the kernel's entry point by BODY.
replacing() {
  local file
  file=$(mktemp -p "$folder" XXXXXX.c)
  printf '#include <stdlib.h>\n#include <unistd.h>\n#undef tile_call\nint tile_call(void) { %s }\n' "$1" >"$file"
  echo "cc -Dtile_call=replaced $file \"\$@\""
}

expect 0 "seed 6 is slow to build for c" 'sleep 1; cc "$@"' --family floats --slow 1
expect 1 "seed 6 is slow to build for c: given up after 1 s" 'while kill -0 $PPID; do sleep 1; done' --family floats --build-patience 1
expect 1 "seed 6 hangs while running on c" "$(replacing 'for (;;) pause();')" --family floats --patience 5
expect 1 "seed 6 crashes while running on c" "$(replacing 'abort();')" --family floats
expect 1 "seed 6 fails on c" "$(replacing 'return 0;')" --family floats
expect 1 "Choose one of: tiles" 'cc "$@"' --family none
