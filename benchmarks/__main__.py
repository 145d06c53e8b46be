"""Speed, accuracy and memory on this device, beside each peer that is installed."""

from benchmarks import (
    first_calls,
    gp,
    memory,
    methods,
    products,
    qp,
    report,
    ridge,
    scale,
    structured,
    svm,
)

PARTS: dict[str, report.Part] = {
    "first": first_calls.results,
    "svm": svm.results,
    "tables": svm.on_small_tables,
    "products": products.results,
    "ridge": ridge.results,
    "scale": scale.results,
    "gp": gp.fits,
    "gp-scale": gp.at_scale,
    "qp": qp.results,
    "structured": structured.results,
    "methods": methods.results,
    "memory": memory.results,
}


def main(argv: list[str] | None = None) -> None:
    tasks = {*svm.TASKS, *svm.TABLES, *ridge.TASKS, *scale.TASKS, *structured.TASKS, *methods.TASKS}
    report.run(__doc__, PARTS, sorted({*tasks, *gp.TASKS}), argv)


if __name__ == "__main__":
    main()
