"""The recipes that suit a task, and the order in which to draft them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pydantic import JsonValue, ValidationError

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.utils.extras import EXTRAS, has_extra, how_to_install
from dsray.core.utils.strings import one_line
from dsray.recipes.declarations import Recipe
from dsray.recipes.files import ALL, RecipeFile, open_recipes
from dsray.recipes.profile import Profile

_SHARE_OF_A_FORECAST = 0.06  # of the run, for a table recipe with nothing but keys and times to read


class Catalog:
    """The `recipes` that suit the data, and in `drafts` the first code of those that there is time for.

    `drafted` names the recipes that a resumed run has used. With `sample`, seconds are those on so many rows.
    """

    def __init__(
        self,
        names: Sequence[str],
        sources: Mapping[str, str],
        data: Profile,
        drafted: Collection[str] = (),
        sample: int | None = None,
    ) -> None:
        self.data, self.sources = data, sources
        named, self._files = _open(names, sources, data)
        self._on_sample = _open(names, sources, replace(data, rows=sample))[1] if sample else {}
        suitable = []
        for key in self._files:
            recipe = self._read(key)
            if recipe and recipe.extra and not has_extra(recipe.extra):
                if key in named or key in drafted:
                    raise DsrayError(f"The recipe {key} needs the {recipe.extra} extra. {how_to_install(recipe.extra)}")
            elif recipe and recipe.when:
                suitable.append((key, recipe))
        suitable = [(key, recipe) for key, recipe in suitable if recipe.alone] or suitable
        self.recipes = dict(sorted(suitable, key=lambda entry: -self._gain_for_time(entry[1])))
        # The code is made now, so that a mistake in it shows before the run starts.
        self.drafts = {
            key: self.code(key, recipe.settings)
            for key, recipe in self.recipes.items()
            if key in named or self._has_time_for(recipe)
        }
        if not self.drafts:
            raise DsrayError("None of the chosen recipes suits this data. Add one to recipes, or add all.")

    def code(self, key: str, settings: Mapping[str, JsonValue]) -> str:
        return self._files[key].code(settings)

    def _has_time_for(self, recipe: Recipe) -> bool:
        allowed = (recipe.most_share or math.inf) * (self.data.seconds or math.inf)
        return (recipe.seconds or 0) * self.data.folds + recipe.once <= allowed

    def _gain_for_time(self, recipe: Recipe) -> float:
        if recipe.seconds is None:
            return math.inf
        # The extra second keeps a trivial model from always going first.
        return recipe.gain / (recipe.seconds + recipe.once / self.data.folds + 1)

    def _read(self, key: str) -> Recipe | None:
        try:
            recipe = self._files[key].declaration()
            if recipe and key in self._on_sample and (smaller := self._on_sample[key].declaration()):
                recipe = replace(recipe, seconds=smaller.seconds)
        except DsrayError:
            raise
        except ValidationError as error:
            first = error.errors()[0]
            raise DsrayError(
                f"The recipe {key} is invalid: {'.'.join(map(str, first['loc']))}: {first['msg']}"
            ) from None
        except Exception as error:  # noqa: BLE001 - it is the user's code
            raise DsrayError(
                f"The recipe {key} has a mistake: {type(error).__name__}: {one_line(str(error))}"
            ) from None
        if recipe and recipe.extra not in (None, *EXTRAS):
            raise DsrayError(f"The recipe {key} needs an unknown extra. {did_you_mean(str(recipe.extra), EXTRAS)}")
        if recipe and recipe.seconds and self.data.series and not recipe.forecasts:
            # A model of the table can beat a forecaster only through the columns that are known ahead.
            gain, share = (0.3, recipe.most_share) if self.data.covariates else (0.05, _SHARE_OF_A_FORECAST)
            return replace(recipe, gain=recipe.gain * gain, most_share=share)
        if recipe and recipe.seconds and not recipe.joint:
            return replace(recipe, seconds=recipe.seconds * self.data.targets)
        return recipe


def _open(names: Sequence[str], sources: Mapping[str, str], data: Profile) -> tuple[set[str], dict[str, RecipeFile]]:
    """Return the keys of the recipes that are named one by one, and all recipes' files."""
    named = {key: file for name in names if name != ALL for key, file in open_recipes(name, sources, data).items()}
    return set(named), named | (open_recipes(ALL, sources, data) if ALL in names else {})
