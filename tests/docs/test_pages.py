"""The manual's examples run, and what it says about the code is still so."""

import re
from pathlib import Path

import pytest

import metarl
from metarl import extend
from metarl.methods.pairs import table

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md"]
PAGES += sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
SMALL = {
    "batch.segment": 8,
    "replay.warmup": 4,
    "replay.updates": 2,
    "outer.epochs": 2,
    "dnc.starts": 40,
    "gmps.expert_options": ["iterations=1", "batch.segment=8", "replay.warmup=4"],
    "eval.steps": 0,
}


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{n}.md" for n in ("algorithms", "off-policy", "guided", "pearl", "memory")),
    ],
)
def test_the_examples_run(page, tiny_settings, name):
    if "cheetah" in page(name).text:
        pytest.importorskip("mujoco")
    page(name).run(tiny_settings | SMALL)
    assert list(Path("runs").glob("*/checkpoint.pt"))


def test_the_evaluation_page_ends_in_a_table(page, tiny_settings):
    page("docs/evaluation.md").run(tiny_settings)
    assert "corners" in Path("runs/few/plots/table.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "run"), [("first-run", "first"), ("baselines", "mine")])
def test_a_page_draws_the_shipped_results(page, tiny_settings, name, run):
    page(f"docs/{name}.md").run(tiny_settings | {"eval.final": True})
    assert "multi-task (metarl)" in Path(f"runs/{run}/plots/table.md").read_text(encoding="utf-8")


def test_the_reference_has_every_public_name(page):
    named = re.findall(r"^::: metarl\.(?:\S+\.)?(\w+)", page("docs/api.md").text, re.MULTILINE)
    methods = set(dir(extend)) - set(extend.__all__)
    assert sorted(named) == sorted([*metarl.__all__, "extend", *methods])


def test_the_table_of_pairs_is_the_code_s(page):
    text = page("docs/algorithms.md").text.replace("\\*", "*")
    header, *rows = (f"| {' | '.join(row)} |" for row in table())
    start = text.splitlines().index(header) + 2
    assert text.splitlines()[start : start + len(rows) + 1] == [*rows, ""]


def test_each_equation_points_at_code_that_exists(page):
    pointers = re.findall(r"`([\w/]+)\.py`: `(\w+)`", page("docs/equations.md").text)
    assert len(pointers) > 20
    for module, name in pointers:
        source = (ROOT / "metarl" / f"{module}.py").read_text(encoding="utf-8")
        assert re.search(rf"^\s*(def|class) {name}\b", source, re.MULTILINE), (module, name)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    text = (ROOT / name).read_text(encoding="utf-8")
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / name).parent / target if target else ROOT / name
        assert path.exists(), target
        if section:
            headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert section in anchors, f"{target}#{section}"
