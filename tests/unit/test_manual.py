"""These tests keep the manual true to the code."""

import pytest

from plugins.module_utils._api.component import Toggle

from ..manual import spec
from ..manual.comments import UndescribedError
from ..manual.pages import DIRECTORY, PAGES, render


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
