"""What the usual names of columns and features mean, however they are spelled."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_BRACKETS = re.compile(r"[(\[{][^()\[\]{}]*[)\]}]")
_WORD = re.compile(r"\d+|[^\W\d_]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_UNIT = re.compile(
    r"in|[kcmuμn]?m|px|pix|pixels?|microns?|met(er|re)s?|ft|feet|[muμn]?s|m?secs?|seconds"
    r"|deg|degrees|rad|mps|kmh|utc"
)
_NUMBERED = r"(id|ids|n|no|nr|num|number|idx|index|name|identifier|count|counter)"
_AXES = {"x": "x", "y": "y", "z": "z", "e": "east", "n": "north"}
_AXES |= {name: "east" for name in ("east", "easting")}
_AXES |= {name: "north" for name in ("north", "northing")}
_AXES |= {name: "lon" for name in ("lon", "long", "lng", "longitude")}
_AXES |= {name: "lat" for name in ("lat", "latitude")}
_PLACE = "pos|position|coord|coordinate|loc|location|[wp]?centroid|center|centre|com|c|p|r"
_RATE = "v|vel|velocity|speed|dot"
_GLUED = re.compile(rf"({_PLACE}|{_RATE}|a)([xyz])|([xyz])({_PLACE}|{_RATE}|loc)|(v)([en])")
_PLAIN = re.compile(
    rf"{_PLACE}|est|estimated?|smooth(ed)?|filtered|raw|world|local|global|utm|gps|mean|decimal"
)

# The names of each role, the surest first.
_ROLES = {
    "frame": [
        "frame",
        rf"frames|(frame|slice){_NUMBERED}?|(n|num|video)frame|fr|frm|timeframe",
        "time",
        "t|positiont|times|seconds|secs?|elapsed(time)?|timeelapsed|(sim|global|frame)time",
        "timestamps?|datetime|ts|unixtime",
        rf"(time)?(step|point){_NUMBERED}?|ticks?",
        "date",
    ],
    "object": [
        "object",
        rf"(object|obj|track|tracking|tracker|tracklet|particle|trajectory|traj){_NUMBERED}?",
        rf"(individual(local)?|identity|agent|entity|ped|pedestrian|person|player|animal|fish|ant"
        rf"|bird|fly|mouse|ball|vehicle|veh|car|cell|robot|body|nfl){_NUMBERED}?|id",
        rf"(subject|tag(local)?|device|user|target|node){_NUMBERED}?|name|uid|uuid",
        "label",
    ],
    "episode": [
        "episode",
        rf"(episode|trial|run|shot|video|clip|scene|scenario|sequence|session|recording"
        rf"|experiment|replicate|game|match|play|period|case){_NUMBERED}?",
    ],
    "type": [
        "type",
        rf"(object|agent|vehicle)?(type|class|kind|category|species|team|label){_NUMBERED}?",
    ],
    "reward": ["reward"],
}
TIMES = (2, 3, 4, 6)  # The ranks of "frame" whose names mean a time, and not a count.
_BOOKKEEPING = re.compile(
    r"conf|confidence|likelihood|quality|visibility|visible|occluded|generated|interpolated"
    r"|missing|lost|index|totalframes|tracklifetime|level0|unnamed\d+|row|notes?|comments?|remarks?|description"
)
_HEADING = re.compile(
    r"(body|head)?(heading|orientation|direction|dir|bearing|course|azimuth|yaw|angle|theta|psi)"
    r"(angle|est)?"
)


class Component(NamedTuple):
    """One axis of a vector: `nose_vx` is the axis `x` of a velocity, qualified by `nose`."""

    axis: str
    is_velocity: bool
    qualifier: tuple[str, ...]

    @property
    def is_plain(self) -> bool:
        """Whether the name says that this is the object's own position or velocity."""
        return all(map(_PLAIN.fullmatch, self.qualifier))


def fold(name: str) -> str:
    """Names match whatever their case and surrounding spaces."""
    return name.strip().lower()


@functools.lru_cache(maxsize=2**16)
def words(name: str) -> tuple[str, ...]:
    """A name's words in lower case, less its unit: `posX (mm)` gives `pos`, `x`."""
    name = _BRACKETS.sub(" ", unicodedata.normalize("NFKC", name))
    found = _WORD.findall(_CAMEL.sub(" ", name).lower())
    while len(found) > 1 and _UNIT.fullmatch(found[-1]):
        found.pop()
    return tuple(found)


def key(name: str) -> str:
    """The same for `Track ID`, `track_id` and `trackId`."""
    return "".join(words(name))


def rank(name: str, role: str) -> int | None:
    """How surely `name` means `role`: 0 is surest, and None is not at all."""
    return next((i for i, names in enumerate(_ROLES[role]) if re.fullmatch(names, key(name))), None)


def component(name: str) -> Component | None:
    """What `name` says, if it names one axis."""
    parts: list[str] = []
    for word in words(name):
        glued = _GLUED.fullmatch(word)
        parts += filter(None, glued.groups()) if glued else [word]
    axes = [word for word in parts if word in _AXES]
    if len(axes) != 1:
        return None
    rest = [word for word in parts if word not in _AXES]
    qualifier = tuple(word for word in rest if not re.fullmatch(_RATE, word))
    return Component(_AXES[axes[0]], len(qualifier) < len(rest), qualifier)


def vectors(names: Sequence[str], *, velocity: bool) -> list[dict[str, int]]:
    """The positions or velocities among `names`, each as {axis: index}. Plain names come first."""
    groups: dict[tuple[int, tuple[str, ...]], dict[str, int]] = {}
    systems = (("x", "y", "z"), ("east", "north"), ("lon", "lat"))
    for system, axes in enumerate(systems):
        for axis in axes:
            for i, part in enumerate(map(component, names)):
                if part and part.is_plain and part[:2] == (axis, velocity):
                    groups.setdefault((system, part.qualifier), {}).setdefault(axis, i)
    # A lone `n` is a count, and a lone `cx` a coefficient.
    whole = {
        (system, qualifier): group
        for (system, qualifier), group in groups.items()
        if len(group) > 1 or (system == 0 and set(qualifier) <= {"pos", "position"})
    }
    return [whole[at] for at in sorted(whole, key=lambda at: (at[0], len(at[1])))]


def is_position(name: str) -> bool:
    part = component(name)
    return part is not None and part.is_plain and not part.is_velocity


def is_heading(name: str) -> bool:
    """Whether `name` is a usual name for the angle that an object faces."""
    return bool(_HEADING.fullmatch(key(name)))


def is_motion(name: str) -> bool:
    """Whether a tracker derives this from positions, so that it cannot always be given."""
    part = component(name)
    if part and (part.is_velocity or part.qualifier in (("a",), ("acc",), ("acceleration",))):
        return True
    return is_heading(name) or bool({"speed", "velocity", "acceleration"} & {*words(name)})


def is_bookkeeping(name: str) -> bool:
    """Whether this describes the recording, or identifies something, rather than the object."""
    parts = words(name) or ("",)
    identifies = parts[-1] in ("id", "identifier", "likelihood", "confidence")
    return identifies or bool(_BOOKKEEPING.fullmatch(key(name)))


def is_known(name: str) -> bool:
    """Whether `name` is one that a header would have."""
    return component(name) is not None or any(rank(name, role) is not None for role in _ROLES)
