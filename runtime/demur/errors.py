"""Errors that a user can mend. Each message gives the cause, then the fix."""

from collections.abc import Collection, Sequence

from demur.addresses import without_passwords


class DemurError(Exception):
    """Something is wrong with a model, a file, an option or the installation."""

    def __init__(self, *lines: str) -> None:
        """Every message passes here, so no address in one keeps its password."""
        super().__init__(*map(without_passwords, lines))

    def __str__(self) -> str:
        return "\n".join(self.lines)

    @property
    def lines(self) -> Sequence[str]:
        """A line break inside one of these is the user's own text, and a terminal escapes it."""
        return self.args


class ImageError(DemurError):
    """One image cannot be used; others may still be fine."""


def require_choice(option: str, value: str, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise DemurError(f"{option} cannot be {value!r}. Choose from: {', '.join(allowed)}.")


def first_line(error: BaseException) -> str:
    """A library's message, short enough to quote inside ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
