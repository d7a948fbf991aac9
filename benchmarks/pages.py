"""A benchmark's figures stand in one page of the docs, between two markers with its name."""

from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def markers(name: str) -> tuple[str, str]:
    return f"<!-- benchmark {name} -->\n", f"<!-- /benchmark {name} -->"


def page_of(name: str, docs: Path = DOCS) -> Path:
    start, end = markers(name)
    texts = {page: page.read_text(encoding="utf-8") for page in docs.glob("*.md")}
    pages = [page for page, text in texts.items() if end in text.partition(start)[2]]
    if len(pages) != 1:
        raise LookupError(f"{len(pages)} pages in {docs} have the markers of {name}, not one")
    return pages[0]


def write_figures(name: str, figures: str, docs: Path = DOCS) -> Path:
    page, (start, end) = page_of(name, docs), markers(name)
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    after = rest.partition(end)[2]
    page.write_text(f"{before}{start}\n{figures}\n\n{end}{after}", encoding="utf-8")
    return page
