"""These tests keep the manual true to the code."""

import re

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA
from plugins.module_utils._api.component import Toggle

from ..manual import spec
from ..manual.comments import UndescribedError
from ..manual.pages import DIRECTORY, PAGES, render
from .values.reading import read


class Undescribed(Toggle):
    # A plain comment is for developers.
    speed: int = 0


@pytest.mark.parametrize("page", PAGES)
def test_the_generated_page_is_current(page):
    is_current = (DIRECTORY / page).read_text() == render(page)

    assert is_current, "Run `make docs`, and commit the result."


def test_a_field_without_a_description_fails_the_generator():
    with pytest.raises(UndescribedError, match=r"Undescribed\.speed"):
        spec.fields_of(Undescribed)


def test_the_values_that_the_topic_pages_show_are_accepted():
    text = "".join(page.read_text() for page in DIRECTORY.parent.glob("*.md"))
    blocks = re.findall(r"(?ms)^```yaml\n(.*?)^```", text)
    examples = [block for block in blocks if str(next(iter(yaml.safe_load(block)))) in DEFAULT_DATA]

    assert len(examples) > 5
    for example in examples:
        _, warnings = read(example)
        assert warnings == [], example
