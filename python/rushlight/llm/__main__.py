"""Compiles a language model into one file, for `rushlight generate`."""

import argparse
import sys
from pathlib import Path

import rushlight


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rushlight.llm", description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("-o", "--output", help="the .pte file to write, by default named after the model")
    parser.add_argument("--quantize", default="da8w4", help="da8w4 (the default), da8w6, da8w8 or float")
    parser.add_argument("--cache", help="float32, float16 (the default if quantized) or int8")
    parser.add_argument("--context", type=int, default=2048, help="tokens of a prompt and its reply together")
    parser.add_argument("--calibration", help="a file of text like the model will meet, for better weights")
    parser.add_argument("--target", default="cpu")
    given = parser.parse_args()
    output = Path(given.output or f"{Path(given.model).resolve().name}.pte")
    if not output.parent.is_dir():
        parser.error(f"there is no folder {output.parent} to write {output.name} in")
    quantize = (
        given.quantize if given.cache is None else rushlight.Quantization(given.quantize, cache=given.cache)
    )
    try:
        program = rushlight.llm.compile(
            given.model, quantize, given.context, target=given.target, calibration=given.calibration
        )
        program.save(output)
    except rushlight.Error as error:
        sys.exit(f"rushlight: {error}")
    print(f"wrote {output}: {output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
