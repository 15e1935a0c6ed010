"""Redraw docs/images/metrics.png, the picture in the README: python -m validation.docs.picture"""

from matplotlib.figure import Figure

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.docs.pages import DOCS


def main() -> None:
    train, _ = mc.datasets.stripe_tasks(per_class=20, spread=40)
    result = mc.solve(F.mt_lmnn(train, gamma0=1.0, gamma=1.0))
    figure = mc.plots.metrics(result, ax=Figure())
    for ax in figure.axes:
        ax.set_aspect("equal", adjustable="box")
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="", xlim=(-2.9, 2.9), ylim=(-2.5, 2.5))
        ax.set_frame_on(False)
    figure.set_size_inches(8.4, 3)
    figure.savefig(DOCS / "images" / "metrics.png", dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
