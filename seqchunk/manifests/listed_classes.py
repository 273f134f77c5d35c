"""The value of the key `classes`: a list of classes, or a mapping that merges labels into them."""

from collections.abc import Iterable, Mapping


class ListedClasses(tuple[str, ...]):
    """The names of the classes, in the order of their numbers.

    Attributes:
        merged: The labels of each class, if a mapping gave them. Else each class is one label.

    >>> classes = ListedClasses(["wake", "deep"], {"wake": ("W",), "deep": ("N3", "N4")})
    >>> classes.number_of_label
    {'W': 0, 'N3': 1, 'N4': 1}
    """

    merged: dict[str, tuple[str, ...]]

    def __new__(
        cls, names: Iterable[str], merged: Mapping[str, tuple[str, ...]] | None = None
    ) -> "ListedClasses":
        classes = super().__new__(cls, names)
        classes.merged = dict(merged or {})
        return classes

    def __repr__(self) -> str:
        # An index tells by this text whether its unfinished work still fits the recipe.
        return repr(self.merged or tuple(self))

    @property
    def number_of_label(self) -> dict[str, int]:
        """The number of the class of each label that a table may hold."""
        if not self.merged:
            return {name: number for number, name in enumerate(self)}
        number_of: dict[str, int] = {}
        for number, labels in enumerate(self.merged.values()):
            number_of |= dict.fromkeys(labels, number)
        return number_of

    @property
    def labels(self) -> list[str]:
        return list(self.number_of_label)
