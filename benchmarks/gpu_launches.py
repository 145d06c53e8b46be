"""Counts the kernel launches in a compiled GPU program, loop by loop."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r" = .*? ([a-z][\w-]*)\(")
_CALLED = re.compile(r"\b(?:body|condition|to_apply|calls|\w+_computations?)=(\{.*?\}|%[\w.-]+)")
_MOSAIC = re.compile(r'custom_call_target="mosaic_gpu.*?op_name="[^"]*?mosaic_(\w+)')
_LAUNCHES = {"fusion", "custom-call", "copy", "sort", "cholesky", "triangular-solve"}


class Region(NamedTuple):
    """The program, one turn of a loop, or a branch, without the regions inside it."""

    kind: str
    launches: int
    mosaic: list[str]
    """The Mosaic GPU kernels among them."""
    inner: list["Region"]

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Region"]]:
        yield depth, self
        for region in self.inner:
            yield from region.walk(depth + 1)

    def lines(self) -> Iterator[str]:
        for depth, region in self.walk():
            if region.launches or region.inner:
                mosaic = f" (Mosaic: {', '.join(region.mosaic)})" if region.mosaic else ""
                yield f"{'  ' * depth}{region.kind}: {region.launches}{mosaic}"


def launches(program: str) -> Region:
    """From `compiled.as_text()`. A call to a library, such as cuBLAS, counts as one launch."""
    computations = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}

    def region(kind: str, names: list[str]) -> Region:
        count, mosaic, inner = 0, [], []
        while names:
            for line in bodies[names.pop()].splitlines():
                operation = found[1] if (found := _OPERATION.search(line)) else ""
                called = re.findall(r"%([\w.-]+)", " ".join(_CALLED.findall(line)))
                if operation == "while":
                    inner.append(region("loop", called))
                elif operation == "conditional":
                    inner.extend(region("branch", [name]) for name in called)
                elif operation in ("call", "async-start"):
                    names += called
                elif operation in _LAUNCHES:
                    count += 1
                    # XLA may wrap a kernel in a fusion, to hand it a slice in place.
                    mosaic += _MOSAIC.findall("\n".join([line, *map(bodies.__getitem__, called)]))
        return Region(kind, count, mosaic, inner)

    return region("program", [name for entry, name, _ in computations if entry])
