import runpy
from pathlib import Path

import pytest

from stlkit import parse
from stlkit.plugin import Registry
from stlkit.plugin.catalogue import ComponentHelp
from stlkit.plugin.loading import BUILT_IN_ORIGIN
from stlkit.testing import check_component, sample_traces

ROOT = Path(__file__).parents[2]
REGISTRY = Registry()
COMPONENT_NAMES = [name for name, entry in REGISTRY.entries.items() if entry.origin == BUILT_IN_ORIGIN]
CAUSE, EFFECT = parse("eventually[0, 1 steps] (x > 2)"), parse("eventually[2 steps, 3 steps] (y > 2)")
CODE = {"high": [1], "low": [-1]}


def make_model():
    return REGISTRY.create_component("codewords", ["eventually (x > 2)"], CODE)


def get_options(name):
    """Return the required options of a component, and sizes that keep the checks fast."""
    return {
        "table": {"path": ROOT / "specs" / "data" / "platoon.csv"},
        "labelled": {"positive": sample_traces(1), "negative": sample_traces(2)},
        "windows": {"recordings": sample_traces(1), "length": 5},
        "vehicle": {"steps": 50},
        "synthetic": {"n": 64},
        "robot_arm": {"n": 16},
        "tighten": {"model": make_model()},
        "conformal": {"model": make_model()},
        "stlcd": {"rules": [CAUSE, EFFECT]},
        "formulas": {"formulas": {"peak": CAUSE}},
        "separator": {"formula": CAUSE, "classes": ["low", "high"]},
        "codewords": {"formulas": [CAUSE], "code": CODE},
        "class_sets": {"model": make_model(), "alpha": 0.1, "thresholds": {"high": 0, "low": 0}},
    }.get(name, {})


@pytest.mark.parametrize("name", COMPONENT_NAMES)
def test_built_in_component_conforms(name):
    check_component(REGISTRY.create_component(name, **get_options(name)))


@pytest.mark.parametrize("name", COMPONENT_NAMES)
def test_every_option_has_help(name):
    assert [
        option.name for option in ComponentHelp.from_entry(REGISTRY.get_entry(name)).options if not option.help
    ] == []


def test_component_reference_is_up_to_date():
    reference = runpy.run_path(str(ROOT / "docs" / "make_components.py"))["render_reference"]()
    assert (ROOT / "docs" / "components.md").read_text("utf-8") == reference, "Run docs/make_components.py."
