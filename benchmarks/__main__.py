"""Speed, accuracy and memory on this device, beside each peer that is installed."""

from benchmarks import memory, products, report, ridge, scale, svm

PARTS: dict[str, report.Part] = {
    "svm": svm.results,
    "tables": svm.on_small_tables,
    "products": products.results,
    "ridge": ridge.results,
    "scale": scale.results,
    "memory": memory.results,
}


def main(argv: list[str] | None = None) -> None:
    report.run(__doc__, PARTS, sorted({*svm.TASKS, *svm.TABLES, *ridge.TASKS, *scale.TASKS}), argv)


if __name__ == "__main__":
    main()
