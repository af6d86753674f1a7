"""Finds the kernels' sources, and joins each with its headers."""

import re
from pathlib import Path

OPTIONS = ("--std=c++17",)

_INCLUDE = re.compile(r'#include "([\w.]+)"')


def kernel_folder() -> Path:
    """Inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


def source_of(name: str) -> str:
    """kernels/<name>.cu with its headers joined in, since CuPy's cache would miss their changes."""
    folder, joined = kernel_folder(), set()

    def expand(file: str) -> str:
        if file in joined:
            return ""
        joined.add(file)
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate((folder / file).read_text("ascii").splitlines(), 1):
            if include := _INCLUDE.match(line):
                lines += [expand(include[1]), f'#line {number + 1} "{file}"']
            else:
                lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines)

    return expand(f"{name}.cu") + "\n"
