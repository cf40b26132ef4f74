"""The manual builds as a site, and what it says of the code is true."""

import ast
import html
import os
import re
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from mkdocs.commands.build import build
from mkdocs.config import load_config
from support import manual

from rlkit.errors import UsageError
from rlkit.recipes import RECIPES, RecipeConfig, build_trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(manual.DOCS.rglob("*.md"))]
PACKAGES = ["rlkit", "rlkit.errors", "rlkit.games"]
PACKAGES += [f"rlkit.{path.parent.name}" for path in sorted(ROOT.glob("rlkit/*/__init__.py"))]
PUBLIC = {name: names for name in PACKAGES if (names := getattr(import_module(name), "__all__", 0))}

on_the_site = pytest.mark.xdist_group("site")


def table_rows(page, heading):
    """The first table under a heading, each row by the columns' titles."""
    section = manual.section(page, heading)
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    # In this process, which has imported rlkit already. Any warning makes a strict build raise.
    with chdir(ROOT):
        build(load_config(strict=True, site_dir=str(folder)))
    return {
        path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.html")
    }


@on_the_site
def test_the_site_has_every_public_name(site):
    for package, names in PUBLIC.items():
        for name in names:
            assert f'id="{package}.{name}"' in site[f"api/{package}.html"]
    # Trainer has this from a private base class.
    assert 'id="rlkit.trainers.Trainer.register_op"' in site["api/rlkit.trainers.html"]
    assert not re.search(r'id="rlkit\.recipes\.\w+Config\.', site["api/rlkit.recipes.html"])


@on_the_site
def test_the_site_gives_each_recipes_settings_and_defaults(site):
    sections = dict(
        re.findall(r'<h3 id="([\w-]+)">(.*?)(?=<h[23]|\Z)', site["settings.html"], re.S)
    )
    for name, recipe in RECIPES.items():
        shown = {}
        for section in *re.findall(r'href="#([\w-]+)">\w', sections[name]), name:
            rows = r"<tr>\s*<td><code>(\w+)</code></td>\s*<td>(?:<code>)?([^<]*)"
            shown |= re.findall(rows, sections[section])
        assert shown.keys() == recipe.settings().keys()
        for setting, text in shown.items():
            default = getattr(recipe, setting, None)
            if (default := getattr(default, "default", default)) not in (None, ()):
                assert html.unescape(text).lower() == str(default).lower(), (name, setting)
    text = html.unescape(site["settings.html"])
    assert not [
        s.help for r in RECIPES.values() for s in r.settings().values() if s.help not in text
    ]
    assert site["settings.html"].count("<td><code>mutate</code>") < len(RECIPES) / 2


@on_the_site
def test_the_site_opens_with_the_readme_and_loads_nothing_from_elsewhere(site):
    assert "make demo" in re.sub("<.*?>", "", site["index.html"])
    for name, text in site.items():
        tags = re.findall(r"<(?:link|script|img|iframe|source|video)\b[^>]*>", text)
        assert tags and not [tag for tag in tags if re.search(r'="(\w+:)?//', tag)], name


def test_links_lead_somewhere_in_the_repository():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def names_imported(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def is_private(name):
    if name.partition(".")[0] != "rlkit" or name in PUBLIC:
        return False
    return not any(
        f"{name}.".startswith(f"{package}.{public}.")
        for package, names in PUBLIC.items()
        for public in names
    )


def test_docs_and_examples_use_only_public_names():
    code = {page: manual.python_in(page.read_text()) for page in PAGES}
    code |= {path: path.read_text() for path in (ROOT / "examples").rglob("*.py")}
    private = []
    for path, source in code.items():
        mentioned = re.findall(r"(?<![\w/])rlkit(?:\.(?!json\b)\w+)+", path.read_text())
        names = filter(is_private, {*names_imported(source), *mentioned})
        private += [f"{os.path.relpath(path, ROOT)}: {name}" for name in names]
    assert not private


@pytest.mark.parametrize("page", ["recipes.md", "coming-from.md"])
def test_a_pages_script_trains(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = manual.script(page)
    assert "frames=100_000" in script
    names = {}
    exec(script.replace("frames=100_000", "frames=1_500"), names)
    if "trainer" in names:
        assert names["trainer"].optim_steps
    else:
        assert import_module("rlkit").load_policy("runs/cartpole").frames > 1_000


def test_the_loop_without_a_trainer_evolves():
    imports = manual.script("trainer.md", "Wiring by hand").partition("\n\n")[0]
    script = imports + "\n" + manual.script("trainer.md", "A loop of your own")
    names = {}
    exec(script.replace("frames=100_000", "frames=2_000").replace("range(32)", "range(2)"), names)
    assert [record["kind"] for record in names["evolution"].history][-2:] == ["generation", "final"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchrls_trainer_evolves_as_its_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, names = manual.script("torchrl.md"), {}
    small = {"values, total_frames=20_000": "values, total_frames=32", "batch=100": "batch=8"}
    for full, reduced in (small | {"batch=20": "batch=1", "population=8": "population=2"}).items():
        assert full in script
        script = script.replace(full, reduced)
    exec(script.replace("\nwinner =", "\nrun.close()\nwinner ="), names)
    names["run"].close()
    assert names["winner"].collected_frames == 8 and names["run"].optim_steps == 2
    assert Path("runs/dqn/logs/scalars/tuned/network/width/member_1.csv").exists()


def test_the_concepts_script_clones_and_narrows():
    names = {}
    exec(manual.script("concepts.md"), names)
    assert [member.id for member in names["population"]] == [0, 2]


@pytest.mark.parametrize("library", ["Stable-Baselines3", "AgileRL"])
def test_other_libraries_settings_are_mapped_to_real_ones(library):
    known = {name for recipe in RECIPES.values() for name in recipe.settings()}
    rows = table_rows("coming-from.md", library)
    mapped = re.findall(r"`(\w+)`", " ".join(row["rlkit"] for row in rows))
    assert mapped and set(mapped) <= known


def features():
    found = {}
    for heading in "What each takes", "How each trains":
        for row in table_rows("recipes.md", heading):
            for name in re.findall(r"`([\w-]+)`", row["Recipe"]):
                found.setdefault(name, {}).update(row)
    return found


class Still(gym.Env):
    def __init__(self, action_space):
        self.observation_space, self.action_space = Box(-1, 1, (2,)), action_space

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, False, True, {}


ACTIONS = {"discrete": Discrete(2), "continuous": Box(-1, 1, (1,))}
ACTIONS["mixed"] = Tuple(ACTIONS.values())
SWITCHES = {
    "Pixels": {"pixels": True},
    "Memory": {"recurrent": True},
    "n-step": {"n_steps": 2},
    "Priorities": {"prioritized": True},
    "Curiosity": {"curiosity": True},
}
# A recipe has these features if it has the settings: trying them would start processes.
MARKS = {"Workers": "workers", "Learners": "learners", "Stops": "stop_return"}


def builds(recipe: type[RecipeConfig], **settings):
    if not settings.keys() <= recipe.settings().keys():
        return False
    try:
        build_trainer(recipe(**settings, workers=0, envs_per_member=1, frames=64, width=4)).close()
    except UsageError:
        return False
    return True


def game(kind):
    return {
        "env": "mpe2:simple_speaker_listener_v4",
        "env_kwargs": {"continuous_actions": kind == "continuous", "max_cycles": 2},
    }


@pytest.mark.parametrize("name", RECIPES)
def test_the_feature_tables_are_true(name):
    recipe, row = RECIPES[name], features()[name]
    for column, setting in MARKS.items():
        assert (row[column] == "yes") == (setting in recipe.settings()), column
    assert (row["Pixels"] != "-") == ("cnn_channels" in recipe.settings())
    if "workers" not in recipe.settings():  # It learns from data.
        for column, switch in (SWITCHES | {"Games": {"policies": {}}}).items():
            assert (row[column] == "yes") == (switch.keys() <= recipe.settings().keys()), column
        return

    kinds = row["Actions"].split(", ")
    assert builds(recipe, **game(kinds[0]), competitive="no") == (row["Games"] != "-")
    for kind, space in ACTIONS.items():
        takes = kind in kinds and row["Games"] != "only"
        assert builds(recipe, env=lambda space=space: Still(space)) == takes, kind
    if row["Games"] == "only":
        task = game(kinds[0]) | {"competitive": "no"}
        assert builds(recipe, **game(kinds[1]), competitive="no")
    else:
        envs = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1"}
        task = {"env": envs.get(kinds[0], recipe.env)}
    for column, switch in SWITCHES.items():
        assert builds(recipe, **task, **switch) == (row[column] == "yes"), column


def test_the_feature_tables_name_only_recipes():
    assert features().keys() == RECIPES.keys()
