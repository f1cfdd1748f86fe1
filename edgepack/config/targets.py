"""Targets: a board's file, joined with a JetPack's and a TensorRT release's."""

import functools
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import StringConstraints

from edgepack.config.validation import ModelT, Table, Toml, read_toml, respelt, validated
from edgepack.config.values import LowerCase, OneOrMore, Text, Words
from edgepack.resources import TARGETS
from edgepack.runner.base.errors import EdgepackError, suggest
from edgepack.runner.base.version import version_tuple
from edgepack.runner.format.manifest import MODEL_NAME

Feature = Literal[
    "fp16-flag", "calibration-cache", "qdq", "dla", "if", "resize-modes", "resize-cubic", "pad-any",
    "negative-indices", "dynamic-float-range", "uint8-io", "data-dependent-shapes", "topk-any",
    "drops-constant-shape-inputs", "dla-core-choice", "loop-convolution",
    "bool-constants", "float-shapes", "any-shape-op", "always-tf32",
]  # fmt: skip
NameT = TypeVar("NameT", bound=str)
Environment = dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Text]

# With no JetPack to say otherwise: what every ONNX Runtime from 1.10 on loads, and the most that
# one from 1.20 on does.
_OLDEST_RUNTIME_OPSET, _NEWEST_RUNTIME_OPSET, _NEWEST_IR = 15, 22, 10


class Board(Table):
    description: str = ""
    compute_capability: Text | None = None
    memory_gb: float | None = None
    fast_precisions: OneOrMore[Annotated[Literal["fp16", "int8"], LowerCase]] = []
    dla_cores: int = 0
    jetpacks: OneOrMore[Text] = []
    default_jetpack: Text | None = None
    tensorrt_releases: OneOrMore[Text] = []
    default_tensorrt: Text | None = None
    builds_on_host: bool = False
    soc: str | None = None
    modules: Words = []
    environment: Environment = {}
    ops: Words = []
    without: Words = []


class JetPack(Table):
    also: list[str] = []
    l4t: list[str]
    cuda: str
    tensorrt: str
    python: str
    cpu_opset: int
    ir_version: int
    image: str | None = None
    environment: Environment = {}


class TensorRT(Table):
    extends: str | None = None
    library: Literal["tensorrt", "tensorrt_rtx"] | None = None
    opset: int | None = None
    dtypes: list[str] = []
    features: list[Feature] = []
    ops: list[str] = []
    shape_ops: list[str] = []
    only: dict[str, str] = {}
    without: list[str] = []


class Target(Table):
    name: str
    label: str  # as in a bundle's file name
    description: str
    compute_capability: str | None
    memory_gb: float | None
    precisions: list[str]
    dla_cores: int
    builds_on_host: bool
    jetpack: str | None = None
    python: str | None = None
    architecture: str = "x86_64"
    image: str | None = None
    environment: dict[str, str] = {}
    library: str | None = None
    tensorrt: str | None = None
    opset: int = _OLDEST_RUNTIME_OPSET
    cpu_opset: int = _NEWEST_RUNTIME_OPSET
    ir_version: int = _NEWEST_IR
    dtypes: list[str] = []
    features: list[Feature] = []
    ops: list[str] = []

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def title(self) -> str:
        return f"TensorRT{'-RTX' if self.library == 'tensorrt_rtx' else ''} {self.tensorrt}"


class Abilities(NamedTuple):
    """What a TensorRT release can do, with all that it inherits."""

    # The release, and those that it extends.
    lineage: list[str]
    library: str
    opset: int
    dtypes: list[str]
    features: list[Feature]
    ops: list[str]
    shape_ops: list[str]
    # By op, the condition outside which its engines were seen to be wrong.
    only: dict[str, str]


def board_names() -> list[str]:
    return sorted(path.stem for path in (TARGETS / "boards").glob("*.toml"))


def load_board(name: str) -> Board:
    """`name` is a built-in board's, or the path of a file that `extends` one."""
    path = _board_file(name, Path.cwd())
    board = validated(Board, _merged_table(path, []), str(path))
    for field, known in (("jetpacks", jetpacks()), ("tensorrt_releases", _tensorrt_releases())):
        for release in getattr(board, field):
            if release not in known:
                raise EdgepackError(
                    f"{path}: {field} cannot hold '{release}'.", suggest(release, known)
                )
    return board


@functools.cache
def jetpacks() -> dict[str, JetPack]:
    return _tables_of(TARGETS / "jetpack.toml", JetPack)


def resolve_target(name: str, jetpack: str | None = None, tensorrt: str | None = None) -> Target:
    board = load_board(name)
    name = _board_file(name, Path.cwd()).stem
    if not MODEL_NAME.match(name):
        raise EdgepackError(
            f"A target cannot be called '{name}'.", "Name its file in letters, digits and '-'."
        )
    if jetpack and not board.jetpacks:
        raise EdgepackError(
            f"{name} is not a Jetson, so it has no JetPack.", "Leave out --jetpack."
        )
    if tensorrt and not board.tensorrt_releases:
        hint = "Choose it with --jetpack." if board.jetpacks else "Leave out --tensorrt."
        raise EdgepackError(f"The TensorRT of {name} cannot be chosen with --tensorrt.", hint)
    target = Target(
        name=name,
        label=name,
        description=board.description,
        compute_capability=board.compute_capability,
        memory_gb=board.memory_gb,
        precisions=["fp32", *board.fast_precisions],
        dla_cores=board.dla_cores,
        builds_on_host=board.builds_on_host,
        environment=board.environment,
    )
    if board.jetpacks:
        chosen = _chosen_jetpack(name, board, jetpack)
        _add_jetpack(target, board, chosen)
        major_and_minor = jetpacks()[chosen].tensorrt.split(".")[:2]
        _add_tensorrt(target, board, ".".join(major_and_minor))
    elif board.tensorrt_releases:
        chosen = _chosen_tensorrt(name, board, tensorrt)
        target.tensorrt = chosen.removeprefix("rtx-")
        if chosen != board.default_tensorrt:
            target.label = f"{name}-trt{target.tensorrt}"
        _add_tensorrt(target, board, chosen)
    return target


def abilities_of(target: Target) -> Abilities:
    """Those of its TensorRT release, without what its board's file adds or takes away."""
    assert target.tensorrt is not None
    prefix = "rtx-" if target.library == "tensorrt_rtx" else ""
    return _abilities(prefix + ".".join(target.tensorrt.split(".")[:2]))


def _add_jetpack(target: Target, board: Board, release: str) -> None:
    jetpack = jetpacks()[release]
    target.jetpack = release
    if _default_jetpack(board) not in (release, *jetpack.also):
        target.label = f"{target.name}-jp{release}"
    target.architecture = "aarch64"
    target.tensorrt = jetpack.tensorrt
    target.python = jetpack.python
    target.cpu_opset = jetpack.cpu_opset
    target.ir_version = jetpack.ir_version
    target.image = jetpack.image
    target.environment = {**jetpack.environment, **board.environment}


def _add_tensorrt(target: Target, board: Board, release: str) -> None:
    abilities = _abilities(release)
    target.library = abilities.library
    target.opset = abilities.opset
    target.dtypes = abilities.dtypes
    target.ops = sorted(set(_without([*abilities.ops, *board.ops], board.without)))
    target.features = sorted(set(_without(abilities.features, board.without)))
    if not (target.has("qdq") or target.has("calibration-cache")):
        target.precisions = _without(target.precisions, ["int8"])


def _default_jetpack(board: Board) -> str:
    return board.default_jetpack or board.jetpacks[-1]


def _chosen_jetpack(name: str, board: Board, wanted: str | None) -> str:
    offered = {alias: key for key in board.jetpacks for alias in (key, *jetpacks()[key].also)}
    asked = re.sub(r"(?i)^(jetpack|jp)[ -]?", "", wanted or _default_jetpack(board))
    for spelling in (asked, asked + ".0", asked.removesuffix(".0")):
        if spelling in offered:
            return offered[spelling]
    raise EdgepackError(f"{name} does not run JetPack {asked}.", f"It runs {', '.join(offered)}.")


def _chosen_tensorrt(name: str, board: Board, wanted: str | None) -> str:
    """A release between two known ones can do all that the older can."""
    offered = {version_tuple(release): release for release in board.tensorrt_releases}
    asked = wanted or board.default_tensorrt or board.tensorrt_releases[-1]
    numbers = (*version_tuple(asked), 0, 0)[:2]
    older = [known for known in offered if known[0] == numbers[0] and known <= numbers]
    if not older:
        known = ", ".join(release.removeprefix("rtx-") for release in board.tensorrt_releases)
        raise EdgepackError(f"{name} does not run TensorRT {asked}.", f"It runs {known}.")
    return offered[max(older)]


@functools.cache
def _tensorrt_releases() -> dict[str, TensorRT]:
    return _tables_of(TARGETS / "tensorrt.toml", TensorRT)


def _tables_of(path: Path, model: type[ModelT]) -> dict[str, ModelT]:
    return {
        name: validated(model, table, f"{path} [{name}]") for name, table in read_toml(path).items()
    }


@functools.cache
def _abilities(name: str) -> Abilities:
    release = _tensorrt_releases()[name]
    base = Abilities([], "tensorrt", 0, [], [], [], [], {})
    if release.extends:
        base = _abilities(release.extends)
    return Abilities(
        lineage=[*base.lineage, name],
        library=release.library or base.library,
        opset=release.opset or base.opset,
        dtypes=_without(base.dtypes + release.dtypes, release.without),
        features=_without(base.features + release.features, release.without),
        ops=_without(base.ops + release.ops, release.without),
        shape_ops=base.shape_ops + release.shape_ops,
        only={**base.only, **release.only},
    )


def _without(names: list[NameT], unwanted: list[str]) -> list[NameT]:
    return [name for name in names if name not in unwanted]


def _board_file(name: str, beside: Path) -> Path:
    if name.lower().endswith(".toml"):
        return beside / Path(name).expanduser()
    spelling = re.sub(r"[_ ]", "-", name.strip().lower())
    if spelling not in board_names():
        raise EdgepackError(f"There is no target '{name}'.", suggest(spelling, board_names()))
    return TARGETS / "boards" / f"{spelling}.toml"


def _merged_table(path: Path, extending: list[Path]) -> Toml:
    if path.resolve() in extending:
        raise EdgepackError(
            f"{path} extends itself.",
            "Make `extends` name a board, or a file that does not lead back here.",
        )
    try:
        table = respelt(read_toml(path))
        base = table.pop("extends", None)
        base_file = base and _board_file(str(base), path.parent)
    except ValueError as error:
        raise EdgepackError(f"{path}: {error}.", "Delete one of them.") from None
    merged = _merged_table(base_file, [*extending, path.resolve()]) if base_file else {}
    return {**merged, **table}
