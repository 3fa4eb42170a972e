"""A run's findings as sentences, for the terminal and for the report's page."""

from typing import Any

from causal_jax.analysis.network import LINKED, Network
from causal_jax.data.account import printable

SIGNED = "Links"  # The title of the line that lists those of series.
_LISTED, _LEADERS = 12, 3
_SIGNS = {1: "raises", -1: "lowers", 0: "moves"}
_LINKS = {"switches": "they come and go", "slack": "they are often slack"}
_TRAITS = {
    "pointer": "the action is a point",
    "turns": "objects move in turn",
    "partners": "only partners act",
}
_FAULTS = {
    "sentinels": "rows at a number that stands for a lost detection",
    "jumps": "rows reached by a jump",
    "swaps": "rows just after two names were swapped",
}


def summarise(report: dict[str, Any], network: Network | None = None) -> list[str]:
    """The verdict's explanation, then the network and the leaders, then the other figures."""
    lines = [
        report["explanation"],
        f"On {report['held_out_transitions']} held-out steps, "
        f"{report['edge_share']:.3%} of pairs get an edge.",
        _describe_choices(report["chosen"]),
    ]
    if "series" in report:
        lines[2:] = _describe_series(report["series"])
    if network is not None and ("kinds" in report["chosen"] or report["chosen"].get("partners")):
        lines.append("The network pools all episodes. `predict` gives the links of each one.")
    if "transfer" in report:
        lines.append(report["transfer"]["explanation"])
    for answer, text in {True: "moves", False: "does not move"}.items():
        if kinds := [x for x, moved in report.get("action_moves", {}).items() if moved is answer]:
            lines.append(f"By itself, the action {text} the objects of type {', '.join(kinds)}.")
    aside = report["set_aside"]
    faults = [f"{aside[kind]} {text}" for kind, text in _FAULTS.items() if aside[kind]]
    if aside["velocities"]:
        faults.append(f"{', '.join(aside['velocities'])}, which hold the next position")
    if faults:
        lines.append(f"Set aside: {'; '.join(faults)}.")
    if report.get("average_precision") is not None:
        lines.append(
            "Against the true graphs: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, "
            "average precision {average_precision:.3f}.".format(**report)
        )
        if "within_one_step" in report:
            lines.append(f"Allowing one step's delay: F1 {report['within_one_step']['f1']:.3f}.")
    if "link_accuracy" in report:
        lines.append(f"Against the true links: {report['link_accuracy']:.1%} of pairs are right.")
    if report.get("velocity_mse_ratio") is not None:
        lines.append(f"Velocity MSE is {report['velocity_mse_ratio']:.3f} of predicting no change.")
    lines[1:1] = (
        []
        if network is None
        else [describe_links(network, report["verdict"]), describe_leaders(network)]
    )
    return [printable(line) for line in lines]


def describe_links(network: Network, verdict: str) -> str:
    links, pairs = int((network.pairs.q_value < LINKED).sum()), len(network.pairs)
    doubt = " Given the verdict, do not rely on them." * (links > 0 and verdict != "interaction")
    return (
        f"The network has {links:,} link{'s' * (links != 1)} at q < {LINKED}, among the {pairs:,} "
        f"ordered pairs that met.{doubt}"
    )


def describe_leaders(network: Network) -> str:
    """Names only those with a link to another, and a whole interval above zero."""
    leaders, pairs = network.leaders, network.pairs
    clear = leaders[(leaders.low > 0) & leaders["name"].isin(pairs.cause[pairs.q_value < LINKED])]
    if clear.empty:
        return "None clearly leads."
    listed = "; ".join(
        f"{x.name} (lead {x.lead:.2f}, from {x.low:.2f} to {x.high:.2f})"
        for x in clear[:_LEADERS].itertuples()
    )
    more = len(clear) - _LEADERS
    return f"Who leads: {listed}{f'; and {more} more' * (more > 0)}."


def _describe_series(series: dict[str, Any]) -> list[str]:
    def some(items: list[str]) -> str:
        more = len(items) - _LISTED
        return "; ".join(items[:_LISTED]) + f"; and {more} more in report.json" * (more > 0)

    def describe(link: dict[str, Any]) -> str:
        when = f", in {link['on']:.0%} of the steps" if link.get("on", 1) < 0.995 else ""
        return f"{link['cause']} {_SIGNS[link['sign']]} {link['effect']} at lag {link['lag']}{when}"

    found = {
        SIGNED: [describe(link) for link in series["links"]],
        "Error as a share of each change's variance, largest first": [
            f"{name} {error:.2g}"
            for name, error in sorted(series["errors"].items(), key=lambda x: -x[1])
        ],
        "Linked within a step, undirected": [
            " and ".join(x["between"]) for x in series["same_step"]
        ],
        "Seasons allowed for": [f"{period:.4g} steps" for period in series["seasons"]],
        "Constant": series["constant"],
        "Duplicated": [f"{copy} repeats {first}" for copy, first in series["duplicates"].items()],
    }
    return [f"{title}: {some(items)}." for title, items in found.items() if items]


def _describe_choices(chosen: dict[str, Any]) -> str:
    parts = [f"{chosen['causes']} causes", f"space: {chosen['space']}"]
    parts += [f"{name} wraps after {size:.4g}" for name, size in chosen["periods"].items()]
    parts += [f"{name} is an angle in {unit}" for name, unit in chosen["angles"].items()]
    parts += [name for name in ("walls", "chains", "steering") if chosen.get(name)]
    parts += [text for name, text in _TRAITS.items() if chosen.get(name)]
    if chosen.get("contact"):
        parts.append(f"edges only within {chosen['contact']:.3g}")
    if "kinds" in chosen:
        parts[0] = f"lasting links of {chosen['kinds']} kind{'s' * (chosen['kinds'] > 1)}"
        parts.insert(1, "they are mutual" if chosen["mutual"] else "they may be one-sided")
        parts[2:2] = [text for name, text in _LINKS.items() if chosen[name]]
    if "lags" in chosen:
        horizons = " and ".join(map(str, chosen["horizons"]))
        parts += [f"a past of {chosen['lags'][-1]} steps", f"edges judged {horizons} ahead"]
        parts += ["a map of the place"] * chosen["map"] + ["averaging"] * chosen["averaged"]
    return f"Chosen from the data: {'; '.join(parts)}."
