from .pages import DIRECTORY, PAGES, render

DIRECTORY.mkdir(exist_ok=True)
for page in PAGES:
    (DIRECTORY / page).write_text(render(page))
