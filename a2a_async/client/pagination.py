"""Iterates over paginated results, with smaller pages where one exceeds `max_response_size`."""

from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from a2a_async.client.tasks import mark_truncated
from a2a_async.errors import InvalidAgentResponseError, ResponseTooLargeError
from a2a_async.model import ListPushConfigsResponse, ListTasksRequest, ListTasksResponse

_DEFAULT_PAGE_SIZE = 50  # as in the specification
_PAGE_SIZE_DIVISOR = 4


async def iterate_pages[Page: ListTasksResponse | ListPushConfigsResponse](
    fetch_page: Callable[[str | None], Awaitable[Page]],
) -> AsyncIterator[Page]:
    """Yield each page from `fetch_page`, a function of the page token.

    Raises:
        InvalidAgentResponseError: If a page token repeats, so that the iteration would never end.
    """
    page_token = None
    used_tokens = set()
    while True:
        page = await fetch_page(page_token)
        yield page
        page_token = page.next_page_token
        if not page_token:
            return
        if page_token in used_tokens:
            raise InvalidAgentResponseError("The agent returned the same page token twice")
        used_tokens.add(page_token)


class TaskPager:
    """Fetches the pages of `request` with `list_tasks`, adapting the page size to the size of the tasks."""

    def __init__(
        self, list_tasks: Callable[[ListTasksRequest], Awaitable[ListTasksResponse]], request: ListTasksRequest
    ) -> None:
        self._list_tasks = list_tasks
        self._request = request
        self._max_page_size = request.page_size or _DEFAULT_PAGE_SIZE

    async def fetch_page(self, page_token: str | None) -> ListTasksResponse:
        request = self._request
        request.page_token = page_token
        while True:
            try:
                page = await self._list_tasks(request)
            except ResponseTooLargeError:
                if request.page_size == 1:
                    return await self._fetch_truncated_page()
                request.page_size = max((request.page_size or _DEFAULT_PAGE_SIZE) // _PAGE_SIZE_DIVISOR, 1)
            else:
                if request.page_size:
                    request.page_size = min(request.page_size * 2, self._max_page_size)
                return page

    async def _fetch_truncated_page(self) -> ListTasksResponse:
        """One task is too large by itself, so request it without its history and artifacts."""
        page = await self._list_tasks(replace(self._request, history_length=0, include_artifacts=None))
        page.tasks = [mark_truncated(task) for task in page.tasks]
        return page
