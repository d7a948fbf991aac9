"""The query of a list that comes in pages."""

from pydantic import Field

from api.past import StateQuery

MAX_PAGE_ITEMS = 1_000
MAX_PAGE_BYTES = 4 * 1024 * 1024


class PageQuery(StateQuery):
    limit: int = Field(100, ge=1, description=f"A page has at most {MAX_PAGE_ITEMS:,} items.")
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$", description="The last `next`.")

    @property
    def page_size(self) -> int:
        return min(self.limit, MAX_PAGE_ITEMS)

    @property
    def cursor_number(self) -> int | None:
        return None if self.cursor is None else int(self.cursor)
