#!/bin/sh
# Takes every figure that the docs give, one after another, into build/figures.
# A part that is there already is not taken again, so delete the folder after changing the code.
set -u
mkdir -p build/figures
status=0

take() {
  file=build/figures/$1.md
  shift
  [ -e "$file" ] && return
  echo "$*"
  if "$@" > "$file.partial"; then mv "$file.partial" "$file"; else status=1; fi
}

take wide python -m bench wide --json build/figures/wide.json --chart docs/speed.svg
take well-known python -m bench --rounds 2 --json build/figures/well-known.json
take halves python -m bench bf16 fp16 --threads 2 --rounds 1 --json build/figures/halves.json
take da8w8 python -m bench da8w8
take checks python -m bench.checks
take steps python -m bench.sweep
take growth python -m bench.growth
take language python -m bench.language
take tasks python -m bench.tasks --rounds 2
take ports python -m bench.ports
take vulkan python -m bench --target vulkan --rounds 1
take imported python -m bench.imported --rounds 1
take npu python -m bench.npu
take accuracy pytest -m '' -rP tests/quantize/test_accuracy.py tests/quantize/test_equalizing.py tests/tasks
take sizes pytest -rP -k 'is_small or keyword_spotting or near_the_peak' tests/devices tests/bindings
take htp env PYTHONPATH=tests python -m zoo.on_htp
exit $status
