"""Compiles a model of transformers into one file, or a LoRA adapter for a language model."""

import argparse
import logging
import os
import sys
from pathlib import Path

import rushlight
from rushlight.llm._adapter import is_adapter
from rushlight.llm._sources import Sources


def main(program_name: str = "python -m rushlight.llm", takes_any_task: bool = False) -> None:
    parser = argparse.ArgumentParser(prog=program_name, description=__doc__)
    parser.add_argument(
        "model", help="a name on the Hugging Face hub, or a folder of transformers' or PEFT's"
    )
    parser.add_argument(
        "-o", "--output", help="the .pte or .lora file to write, by default named after the model"
    )
    parser.add_argument("--quantize", default="auto", help="auto (the default), da8w4, da8w6, da8w8 or float")
    parser.add_argument("--cache", help="float32, float16 (the default if quantized) or int8")
    parser.add_argument(
        "--context", type=int, help="tokens of a prompt and its reply; by default the model's limit"
    )
    parser.add_argument("--calibration", help="a file of text like the model will meet, for better weights")
    parser.add_argument("--target", default="cpu")
    if takes_any_task:
        parser.add_argument("--precision", default="fp32", help="of float layers: fp32, bf16 or fp16")
    parser.add_argument("--no-verify", action="store_true", help="skip the check against transformers")
    parser.add_argument("--report", action="store_true", help="print what was chosen and measured")
    given = parser.parse_args()
    # Libraries that transformers imports set off notices of PyTorch's, which are for their makers.
    logging.getLogger("torch.utils._pytree").addFilter(lambda record: record.levelno > logging.WARNING)
    model = Path(given.model).expanduser()
    is_lora = is_adapter(model) or (given.output or "").lower().endswith(".lora")
    output = Path(given.output or f"{model.resolve().name}.{'lora' if is_lora else 'pte'}").expanduser()
    if is_lora and output.suffix.lower() == ".pte":
        parser.error(f"{model} is a LoRA adapter and no whole model, so name a .lora file to write")
    if not output.parent.is_dir():
        parser.error(f"there is no folder {output.parent} to write {output.name} in")
    quantize = (
        given.quantize if given.cache is None else rushlight.Quantization(given.quantize, cache=given.cache)
    )
    try:
        Sources(model, given.calibration).refuse_to_replace(output)
        report = ""
        if is_lora:
            rushlight.llm.compile_adapter(model).save(output)
        else:
            options = {
                "context": given.context,
                "target": given.target,
                "calibration": given.calibration,
                "verify": not given.no_verify,
            }
            if takes_any_task:
                program = rushlight.tasks.compile(model, quantize, precision=given.precision, **options)
            else:
                program = rushlight.llm.compile(model, quantize, **options)
            program.save(output)
            report = program.report if given.report else ""
    except rushlight.Error as error:
        sys.exit(f"rushlight: {error}")
    try:
        print(f"{report}wrote {output}: {output.stat().st_size / 1e6:.1f} MB", flush=True)
    except OSError as error:
        # Python would try the write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"rushlight: cannot write to the standard output: {error.strerror}")


if __name__ == "__main__":
    main()
