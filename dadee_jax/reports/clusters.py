"""Draws a hierarchy's mixture: each domain's blocks, and the components over them."""

from typing import Any

import numpy as np

from dadee_jax.reports import page

_MARKERS = "osD^v"  # With ten colours, they tell fifty domains apart.
_LEGEND_ROWS = 24


def outline(mean: Any, covariance: Any) -> np.ndarray:
    """Returns a Gaussian's ellipse at two standard deviations, [2, points]."""
    variances, axes = np.linalg.eigh(covariance)
    turn = np.linspace(0, 2 * np.pi, 60)
    circle = np.stack([np.cos(turn), np.sin(turn)])
    return np.reshape(mean, (2, 1)) + 2 * (axes * np.sqrt(variances.clip(0))) @ circle


def draw_clusters(results: dict[str, Any], kind: str) -> bytes:
    found, unseen = results["map"], [*results["unseen"]]
    trained = [name for name in found["blocks"] if name not in unseen]
    columns = -(-(len(trained) + len(unseen)) // _LEGEND_ROWS)
    with page.drawing() as figure_type:
        figure = figure_type(figsize=(6.8 + 2.4 * columns, 5.6), layout="constrained")
        axes, marks = figure.subplots(), {}
        for index, name in enumerate(trained):
            style = {"color": f"C{index % 10}", "marker": _MARKERS[index // 10 % len(_MARKERS)]}
            x, y = np.transpose(found["blocks"][name])
            marks[page.label(name)] = axes.scatter(x, y, 13, **style)
        for index, name in enumerate(unseen):
            x, y = np.transpose(found["blocks"][name])
            style = {"color": ("k", "0.55")[index // 5 % 2], "marker": "x+1*2"[index % 5]}
            marks[f"{page.label(name)} (unseen)"] = axes.scatter(x, y, 26, lw=0.8, **style)
        components = zip(found["means"], found["covariances"], found["owners"], strict=True)
        for mean, covariance, owner in components:
            axes.plot(*outline(mean, covariance), color=f"C{trained.index(owner) % 10}", lw=0.8)
        axes.set(xlabel="first principal axis", ylabel="second principal axis")
        names = [f" {name}" for name in marks]  # A legend drops names that start with "_".
        figure.legend([*marks.values()], names, loc="outside right upper", ncols=columns)
        return page.rendered(figure, kind)
