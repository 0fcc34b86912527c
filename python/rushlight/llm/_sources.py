"""The files that a language model is made from, which no output may replace."""

import os
from pathlib import Path

from rushlight._errors import InputError


class Sources:
    def __init__(self, name_or_folder: str | Path | None, calibration: object) -> None:
        files = [] if name_or_folder is None else Path(name_or_folder).absolute().glob("*")
        self._files = [each for each in files if each.suffix.lower() not in (".pte", ".ptd", ".lora")]
        if isinstance(calibration, str | os.PathLike):
            self._files.append(Path(calibration).expanduser().absolute())

    def refuse_to_replace(self, output: str | Path) -> None:
        if os.path.exists(output) and any(each.exists() and each.samefile(output) for each in self._files):
            raise InputError(f"{output} is also an input; name another output file")
