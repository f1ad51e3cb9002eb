"""A plan's objective, update policy, strategy and backbone: built in, from timm, or from the user's file."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...memory import InputError
from ..catalogue import BUILT_IN, METHODS, UPDATES_IN_TRAINING, is_plug_in
from ..settings import Settings
from .plugins import explain_failure, load_plug_in, parameters_for

if TYPE_CHECKING:
    from torch import nn

    from ..objective import Objective
    from ..strategies import Strategy
    from ..updates import Update


class Parts:
    """Loads torch only once a part is asked for."""

    def __init__(self, settings: Settings, code: Mapping[str, str]) -> None:
        self._settings, self._code = settings, code

    def objective(self) -> "Objective":
        return self._bound("method")()

    def own_update(self) -> str:
        """The default policy of a user's method. A subclass of a built-in method inherits that method's."""
        built_in = {f"amu.learner.{method.objective}": method.update for method in METHODS.values()}
        found = self.find("method")
        for each in getattr(found, "__mro__", [found]):
            if update := vars(each).get("update") or built_in.get(f"{each.__module__}:{getattr(each, '__name__', '')}"):
                return update
        return "none"

    def update(self) -> "Update":
        return self._bound("update")()

    def strategy(self) -> "Strategy | None":
        """None for the memory's own random draw."""
        return None if self._settings.strategy == "random" else self._bound("strategy")

    def backbone(self) -> "nn.Module":
        from ..models.other_backbones import Adapted, from_timm

        name, size = self._settings.backbone, self._settings.image_size
        assert name and size
        if self._settings.recipe == "pretrained":
            from ..models.frozen_backbone import FrozenBackbone
            from ..models.pretrained import Pretrained

            return FrozenBackbone(name, size) if self._settings.frozen else Pretrained.named(name, size)
        if name in BUILT_IN["backbone"]:
            return self._bound("backbone")()
        return Adapted(self._bound("backbone")() if is_plug_in(name) else from_timm(name, size), size)

    def parameters(self, kind: str) -> dict[str, Any]:
        """The values of one part's parameters."""
        name = getattr(self._settings, kind)
        has_any = is_plug_in(name) or name in UPDATES_IN_TRAINING or (name in METHODS and METHODS[name].parameters)
        return parameters_for(self.find(kind), self._settings.params) if has_any else {}

    def find(self, kind: str) -> Any:
        """The part's class or function. None for `random` and for timm's models."""
        name = getattr(self._settings, kind)
        if is_plug_in(name):
            return load_plug_in(name, self._code)
        if name == "random" or name not in BUILT_IN[kind]:
            return None
        module, part = BUILT_IN[kind][name].split(":")
        return getattr(import_module(f"..{module}", __package__), part)

    def try_out(self, kind: str) -> None:
        """Make a part that is not ours, so that a mistake shows before any run starts."""
        name = getattr(self._settings, kind)
        if name in BUILT_IN[kind] and (kind, self._settings.recipe) != ("backbone", "pretrained"):
            return
        from ..objective import Objective
        from ..updates import RepairUpdate, StreamUpdate, Update

        try:
            made = getattr(self, "objective" if kind == "method" else kind)()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"can't use --{kind} {name}: {explain_failure(error, self._code)}") from error
        if isinstance(made, StreamUpdate | RepairUpdate):
            own = "stream" if isinstance(made, StreamUpdate) else "repair"
            raise InputError(f"--update {name} can't extend the {own}: give --update {own}, with its parameters")
        if not isinstance(made, base := {"method": Objective, "update": Update}.get(kind, object)):
            raise InputError(f"--{kind} {name} must be a subclass of {base.__module__}.{base.__name__}")
        if isinstance(made, Objective) and made.head not in ("normalised", "linear"):
            raise InputError(f"the `head` of {name} must be 'normalised' or 'linear'")

    def _bound(self, kind: str) -> Callable[..., Any]:
        return partial(self.find(kind), **self.parameters(kind))
