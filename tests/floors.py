"""Print a pin for the oldest release that pyproject.toml allows of each runtime dependency."""

import tomllib
from pathlib import Path

# The extras for CUDA have floors too, but they can be tested only with a GPU.
RUNTIME_EXTRAS = ("dask", "plot", "sql")


def floors():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (each for name in RUNTIME_EXTRAS for each in project["optional-dependencies"][name])
    pairs = (requirement.split(">=") for requirement in (*project["dependencies"], *extras))
    # A constraint may name no extra, as in dask[distributed].
    return [f"{name.partition('[')[0]}=={floor.partition(',')[0]}" for name, floor in pairs]


if __name__ == "__main__":
    print(*floors(), sep="\n")
