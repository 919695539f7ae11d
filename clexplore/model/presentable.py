"""The one door from results to the views, so that a result can show itself."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pathlib import Path


def views() -> Any:
    from clexplore import views

    return views


class Presentable:
    """Shows as HTML in a notebook, and as plain text elsewhere."""

    def __str__(self) -> str:
        return str(views().text(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # IPython would prefer a subclass's short __repr__ to an inherited _repr_pretty_.
        return {"text/plain": str(self)}

    def _repr_html_(self) -> str:
        return str(views().page(self))


class Savable(Presentable):
    """A result that can be written to a file, or pickled."""

    def __getstate__(self) -> dict[str, Any]:
        """Less the plan, which holds a notebook's code and variables."""
        state = {**vars(self), "plan": None}
        if (plan := vars(self)["plan"]) and plan.has("slice_ms"):
            state["schedule"] = None  # Without its plan, it would be timed again in one piece.
        return {**state, "targets": {}} if "targets" in state else state

    def __copy__(self) -> Any:
        return replace(self)  # type: ignore[type-var]

    def assert_ok(self) -> Self:
        """The result itself; or, if it is not ok, an AssertionError that holds its report."""
        __tracebackhide__ = True
        if not self.ok:  # type: ignore[attr-defined]
            raise AssertionError(str(self))
        return self

    def save(self, path: "str | Path", *, outputs: bool = False) -> None:
        """Write JSON that `clexplore.load` opens anywhere; with the arrays only if `outputs`."""
        from clexplore.storage.results import save

        save(self, path, outputs=outputs)  # type: ignore[arg-type]

    def to_chrome_trace(self, path: "str | Path | None" = None) -> str:
        """The events as JSON for Perfetto or chrome://tracing, also written to `path`."""
        return str(views().chrome_trace(self, path))
