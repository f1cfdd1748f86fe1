"""A wheel and a git install each run the demo, with the checkout out of reach."""

import json
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from platform import python_version

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from edgepack.resources import EXAMPLE
from tests.support import CHECKOUT, cli

UV = [sys.executable, "-m", "uv"]


def as_wheel(folder):
    subprocess.run([*UV, "build", "-q", "--wheel", "-o", folder, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def as_git_address(folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+file://{CHECKOUT}"


@pytest.mark.tensorflow
@pytest.mark.parametrize("requirement", [as_wheel, as_git_address])
def test_the_demo_runs_from_an_installed_copy(tmp_path, requirement):
    environment, scratch = tmp_path / "an environment", tmp_path / "scratch é"
    scratch.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    python = environment / "bin" / "python"
    subprocess.run(
        [*UV, "pip", "install", "-q", "--no-deps", "--python", python, requirement(tmp_path)],
        check=True,
    )
    # The dependencies are borrowed. The link to the checkout is a .pth file there, which is not
    # read.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    settings = {**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": ""}
    where = subprocess.check_output(
        [python, "-c", "import edgepack.resources as r; print(r.TARGETS)"],
        cwd=scratch,
        env=settings,
        text=True,
    )
    assert where.startswith(str(site))

    result = json.loads(
        subprocess.check_output(
            [environment / "bin" / "edgepack", "demo", "--json"], cwd=scratch, env=settings
        )
    )
    assert result["accuracy"] > 0.9 and result["images"] == 300 and result["latency_ms"] > 0
    assert result["target"] == "xavier" and result["backend"] in ("cpu", "tensorrt")
    assert list(scratch.iterdir()) == []


def test_pip_can_install_the_pinned_versions_on_this_python():
    """The tests' packages come from uv, which unlike pip ignores the upper limit on Python."""
    pins = (CHECKOUT / "constraints.txt").read_text().splitlines()
    limits = {
        each.name: each.metadata.get("Requires-Python") or ""
        for each in distributions()
        if f"{canonicalize_name(each.name)}=={each.version}" in pins
    }
    assert "tensorflow" in limits
    assert [name for name in limits if python_version() not in SpecifierSet(limits[name])] == []


def test_the_example_is_small():
    assert sum(file.stat().st_size for file in EXAMPLE.iterdir() if file.is_file()) < 2e6


def test_help_imports_nothing_heavy():
    imported = cli("build", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in imported.stderr.splitlines()}
    assert "typer" in modules and not modules & {
        "numpy",
        "pydantic",
        "onnx",
        "rich",
        "fabric",
        "jinja2",
    }
    assert "Examples:\n    edgepack build " in imported.stdout


def test_shell_completion():
    asking = {
        "_EDGEPACK_COMPLETE": "complete_bash",
        "COMP_WORDS": "edgepack build --prec",
        "COMP_CWORD": "2",
    }
    assert cli(env={**os.environ, **asking}).stdout.split() == ["--precision"]
