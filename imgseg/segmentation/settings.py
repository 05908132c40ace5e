"""A method with values for its options, and the options that go with every method."""

from typing import Any, NamedTuple

from imgseg.features.options import FEATURES, named_features
from imgseg.runtime.errors import check_choice, check_number
from imgseg.runtime.options import Option, Values, values_of
from imgseg.segmentation.method import Method
from imgseg.segmentation.methods import METHODS

TIDYING = (
    Option("connected", bool, False, "Give each connected piece its own label."),
    Option("min_area", int, 1, "Join smaller pieces to a neighbour; drop smaller objects."),
)


class Setting(NamedTuple):
    method: Method
    given: Values  # The method's options, features and tidying. What is missing has its default.
    named: tuple[str, ...] = ()  # The options that tell it from the others of a sweep.

    @classmethod
    def of(cls, name: str, given: Values) -> "Setting":
        """With those of the `given` values that apply to the method of this name."""
        method = method_named(name)
        names = {option.name for option in options_of(method)}
        return cls(method, {key: value for key, value in given.items() if key in names})

    @property
    def values(self) -> dict[str, Any]:
        return values_of(options_of(self.method), self.given)

    @property
    def name(self) -> str:
        """The method and what a sweep varies, as it is typed after -m."""
        return " ".join(
            [self.method.name, *self.flags({key: self.given[key] for key in self.named})]
        )

    def flags(self, values: Values) -> list[str]:
        """These values of its options, as they are typed."""
        words = []
        for option in options_of(self.method):
            if (value := values.get(option.name)) is not None:
                words += (
                    [option.flags[0]] if option.parse is bool else [option.flags[0], str(value)]
                )
        return words

    def at(self, **values: Any) -> "Setting":
        return self._replace(given={**self.given, **values})

    def check(self) -> None:
        """Refuse now what would fail on every image."""
        from imgseg.features.points import check_features

        values = self.values
        check_features(named_features(values))
        check_number("`min_area`", values["min_area"], 1, whole=True)
        self.method.check(values)


def method_named(name: str) -> Method:
    check_choice("method", name, METHODS)
    return METHODS[name]


def options_of(method: Method) -> list[Option]:
    return [*method.all_options, *FEATURES, *TIDYING]


def check_keywords(keywords: Values) -> None:
    """Raise what Python does for a keyword that no method has."""
    known = {option.name for method in METHODS.values() for option in options_of(method)}
    if unknown := set(keywords) - known:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def methods_taking(name: str) -> list[str]:
    return [method.name for method in METHODS.values() if method.takes(name)]
