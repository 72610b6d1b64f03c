#!/usr/bin/env bash
# Converts every checkpoint in a folder, for llama.cpp's current builds and for any. Run it again after a failure or
# when checkpoints were added: what is up to date is skipped.
#
#   batch.sh CHECKPOINTS OUTPUTS
set -uo pipefail
checkpoints=${1:?the folder of checkpoints} outputs=${2:?the folder for the GGUF files}

status=0
for target in b9222 portable; do
    gguf-convert batch "$checkpoints"/*/ --target "$target" --out-dir "$outputs/$target" || status=$?
    [ "$status" -lt 128 ] || break  # interrupted
done
exit "$status"
