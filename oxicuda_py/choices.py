"""What the library chose where it was not told, and the argument that overrules each choice."""

from collections.abc import Callable
from typing import NamedTuple


class Choice(NamedTuple):
    subject: str  # such as "user", "guests" or "split"
    text: str
    overruled_by: str = ""  # the name of an argument


class Choices(tuple[Choice, ...]):
    """The choices behind a result. Print it for a line on each, or take one with `about`."""

    def about(self, subject: str) -> str | None:
        """What was chosen on this subject, in words."""
        return next((each.text for each in self if each.subject == subject), None)

    def then(self, *later: Choice) -> "Choices":
        """With these too, each in place of an earlier one on its subject."""
        subjects = {each.subject for each in later}
        return Choices([*(each for each in self if each.subject not in subjects), *later])

    def lines(self, spell: Callable[[str], str] = "{}=".format) -> list[str]:
        """One for each choice, in which `spell` writes the name of its argument."""
        return [
            f"{subject + ':':10} {text}" + (f"  [{spell(name)}]" if name else "")
            for subject, text, name in self
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def repeats_choice(are_allowed: bool, reason: str = "") -> Choice:
    text = "allowed" if are_allowed else "not listed"
    return Choice("repeats", f"{text}, {reason}" if reason else text, "repeats")
