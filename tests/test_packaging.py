"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.emulator.fixtures import require_tool

ROOT = Path(__file__).parent.parent
PACKAGED = ("pyproject.toml", "README.md", "oxicuda_py", "kernels")
SHOW_KERNELS = """
import sys
sys.modules["cupy"] = None  # importing it fails, as where it is not installed
from oxicuda_py.backends.cuda.loader import kernel_folder
print(kernel_folder())
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(project):
    run(sys.executable, "-m", "build", "--no-isolation", project)  # by way of the sdist
    return next(project.glob("dist/*.whl"))


def as_git_url(project):
    require_tool(shutil.which("git"), "git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_has_its_kernels_and_a_working_command(package, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    project.mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, project / name)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package(project))
    shutil.rmtree(project)

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    kernels = Path(run(sys.executable, "-c", SHOW_KERNELS, **there).strip())
    assert kernels == site / "oxicuda_py" / "kernels"
    assert {path.name: path.read_bytes() for path in kernels.iterdir()} == {
        path.name: path.read_bytes() for path in (ROOT / "kernels").iterdir()
    }
    if package is as_git_url:
        return  # the same files as the wheel's, and each copy would compile anew
    (tmp_path / "pairs.csv").write_text("user,item\nann,007\nann,tea\nbob,007\n")
    command = site / "bin" / "oxicuda"
    run(command, "fit", "pairs.csv", "-o", "m.npz", "--backend", "numpy", **there)
    listed = run(command, "recommend", "m.npz", "pairs.csv", "--backend", "numpy", **there)
    # The weight is (1 − λ₁) / (2 + λ₂), at this data's default penalties of 0.01 and 3.2.
    assert listed.splitlines()[1].startswith("bob,1,tea,0.1903")


@pytest.mark.parametrize(
    ("driver", "cards", "extras"),
    [
        (None, "", "[plot]"),
        ("12.4", "9.0", "[plot,cuda12]"),
        ("13.0", "12.0", "[plot,cuda13]"),
        ("13.0", "12.0\n7.0", "[plot,cuda12]"),
    ],
)
def test_make_demo_installs_the_extra_that_suits_the_driver(tmp_path, driver, cards, extras):
    require_tool(shutil.which("make"), "make")
    banner = f"| NVIDIA-SMI 580.65   Driver Version: 580.65   CUDA Version: {driver}   |"
    answer = f'if [ $# = 0 ]; then echo "{banner}"; else echo "{cards}"; fi' if driver else "exit 9"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert f'".{extras}"' in run("make", "--dry-run", "--always-make", "demo", cwd=ROOT, env=path)
