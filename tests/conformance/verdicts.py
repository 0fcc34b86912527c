"""The verdicts that are checked in, and which every sweep must repeat."""

from pathlib import Path

from conformance.judge import ON_GPU, RUNTIMES, Verdict

FILE = Path(__file__).with_name("verdicts.txt")
HEADER = """\
# Each operator's worst verdict over its samples. `make verdicts` rewrites this file.
# right: equals eager PyTorch. refused: at compile time. unexportable: PyTorch exports none of its samples.
"""


def read_verdicts(path=FILE):
    """By operator, and then by runtime."""
    rows = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    return {
        operator: {runtime: Verdict[word.upper()] for runtime, word in zip(RUNTIMES, words, strict=True)}
        for operator, *words in rows
    }


def write_verdicts(verdicts, path=FILE):
    rows = [("# operator", *RUNTIMES)]
    for operator in sorted(verdicts):
        rows.append((operator, *(verdicts[operator][runtime].name.lower() for runtime in RUNTIMES)))
    path.write_text(HEADER + "".join(f"{name:55} {ours:13} {theirs}\n" for name, ours, theirs in rows))


def differences(operator, findings, recorded):
    """A line for each runtime in which the operator's verdict is not the recorded one."""
    for runtime, finding in findings.items():
        verdict = recorded.get(operator, {}).get("rushlight" if runtime == ON_GPU else runtime)
        if finding.verdict is not verdict:
            was = "not recorded" if verdict is None else f"recorded as {verdict.name.lower()}"
            line = f"{operator} in {runtime} is {finding.verdict.name.lower()}, but {was}"
            if finding.message:
                first_lines = " | ".join(each.strip() for each in finding.message.splitlines()[:3])
                line += f". {finding.sample}: {first_lines}"
            yield line
