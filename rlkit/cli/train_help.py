"""The help of `rlkit train`, written from the recipes' settings."""

import shutil
import textwrap
from collections.abc import Collection, Iterable
from typing import Any

from rlkit.cli.arguments import TRAIN_OPTIONS
from rlkit.population import Range
from rlkit.recipes import AgentSettings, RecipeConfig
from rlkit.settings.fields import Section, Setting, defaults_of
from rlkit.settings.range_syntax import range_to_text
from rlkit.settings.registry import all_recipes

USAGE = "usage: rlkit train {recipe} {inputs} [--config FILE] [--out DIR] [--SETTING VALUE ...]"
RANGES = (
    "A setting marked * is each member's own. Give it one value or a range: 0.1..0.5, "
    "log:1e-4..1e-2, int:1..3, logint:32..256 or choice:relu,tanh. One agent takes the default; a "
    "population searches the range."
)
HELP_COLUMN = 32


def train_help(recipe: type[RecipeConfig] | None, *, everything: bool = False) -> str:
    """The help of `rlkit train`, or of `rlkit train RECIPE` with its main settings or all."""
    options = ["", "options:", *(_entry(flag, text) for flag, text in TRAIN_OPTIONS.items())]
    if recipe is None:
        common = AgentSettings.settings()
        return "\n".join(
            [USAGE.format(recipe="RECIPE", inputs=RecipeConfig.inputs), "", "recipes:"]
            + [_entry(name, _summary(each)) for name, each in all_recipes().items()]
            + [*options, "", "main settings:"]
            + [
                _entry(_spell(name, common[name]), common[name].help)
                for name in ("env", *RecipeConfig.main_settings)
            ]
            + ["", "`rlkit train RECIPE --help` gives a recipe's own settings and defaults."]
        )
    usage = " ".join(USAGE.format(recipe=recipe.name, inputs=recipe.inputs).split())
    lines = [usage, "", _summary(recipe), *options]
    settings = recipe.settings()
    if everything:
        for section in Section:
            if names := [name for name, each in settings.items() if each.section is section]:
                lines += ["", f"{section.value}:", *_entries(recipe, names)]
    else:
        lines += ["", "main settings:", *_entries(recipe, _main_settings(recipe))]
    lines += ["", _wrap(RANGES, "", "")]
    if not everything:
        lines += ["", f"`rlkit train {recipe.name} --help-all` lists all {len(settings)} settings."]
    return "\n".join(lines)


def _main_settings(recipe: type[RecipeConfig]) -> list[str]:
    """Those that its class or a base has chosen, and any that were added after that choice."""
    chooser: Any = next(each for each in recipe.__mro__ if "main_settings" in vars(each))
    settings, known = recipe.settings(), chooser.settings()
    chosen = [name for name in recipe.main_settings if name in settings]
    return list(dict.fromkeys([*chosen, *(name for name in settings if name not in known)]))


def _entries(recipe: type[RecipeConfig], names: Iterable[str]) -> list[str]:
    settings, defaults, entries = recipe.settings(), defaults_of(recipe), []
    for name in names:
        setting = settings[name]
        term = _spell(name, setting) + " *" * setting.searchable
        entries.append(_entry(term, setting.help + _default_note(setting, defaults[name])))
    return entries


def _summary(recipe: type[RecipeConfig]) -> str:
    return (recipe.__doc__ or "").strip().partition("\n")[0]


def _spell(name: str, setting: Setting) -> str:
    flag = name.replace("_", "-")
    if setting.kind is tuple:
        return f"[[{name}]]"
    if setting.is_wrappers:
        return f"--{flag} NAME ..."
    if setting.kind is bool:
        return f"--[no-]{flag}"
    placeholders: dict[type, str] = {int: "N", float: "X", str: "NAME", object: "ID", dict: "TABLE"}
    return f"--{flag} {placeholders.get(setting.kind, 'VALUE')}"


def _default_note(setting: Setting, default: Any) -> str:
    if setting.kind is tuple:
        return " (only in a config file)"
    names = f": {', '.join(setting.accepts)}" if isinstance(setting.accepts, Collection) else ""
    if default in (None, "", {}, ()):
        return names
    if not isinstance(default, Range):
        return f"{names} (default: {str(default).lower() if setting.kind is bool else default})"
    fixed = "drawn" if default.default is None else default.default
    return f"{names} (default: {fixed}; range: {range_to_text(default).replace(' ', '')})"


def _entry(term: str, text: str) -> str:
    return _wrap(text, f"  {term} ".ljust(HELP_COLUMN), " " * HELP_COLUMN)


def _wrap(text: str, first: str, later: str) -> str:
    width = max(shutil.get_terminal_size((100, 24)).columns - 1, HELP_COLUMN + 30)
    return textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
