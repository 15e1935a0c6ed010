"""Redraw docs/images/metrics.png, the picture in the README: python -m validation.docs.picture"""

from matplotlib.figure import Figure

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.docs.pages import DOCS


def main() -> None:
    train, _ = mc.datasets.stripe_tasks(per_class=12, spread=40)
    result = mc.solve(F.common_metric(train, gamma=0.1))
    figure = mc.plots.metrics(result, ax=Figure())
    for ax in figure.axes:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        ax.set_frame_on(False)
    figure.set_size_inches(9, 2.7)
    figure.savefig(DOCS / "images" / "metrics.png", dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
