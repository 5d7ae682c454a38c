"""Blobs in S3 or a compatible service, through obstore."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from a2a_async.errors import StoreUnavailableError, require_extra
from a2a_async.file_source import BLOCK_SIZE
from a2a_async.stores.blobs.contract import BlobStore

with require_extra("s3"):
    import obstore
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

_PART_SIZE = 5 * 2**20  # the minimum that S3 accepts; 10,000 parts hold 48 GiB
_CONCURRENT_PARTS = 2
_RANGE_SIZE = 4 * 2**20
# A request times out after 30 s, and is then repeated once. obstore's default would make a caller wait for 3 minutes.
_RETRY_TIMEOUT = timedelta(seconds=45)


class S3BlobStore(BlobStore):
    """Stores blobs in a bucket.

    Args:
        bucket: A URL such as `s3://bucket/prefix`, configured by the `AWS_*` environment variables, or an
            `obstore.store.S3Store`.
    """

    def __init__(self, bucket: str | S3Store) -> None:
        if isinstance(bucket, str):
            bucket = S3Store.from_url(bucket, retry_config={"max_retries": 3, "retry_timeout": _RETRY_TIMEOUT})
        self._bucket = bucket

    async def write_blob(self, directory: str, name: str, chunks: AsyncIterable[bytes]) -> None:
        writer = obstore.open_writer_async(
            self._bucket, f"{directory}/{name}", buffer_size=_PART_SIZE, max_concurrency=_CONCURRENT_PARTS
        )
        try:
            async for chunk in chunks:
                with _convert_errors():
                    await writer.write(chunk)
        except BaseException as error:
            # This aborts the multipart upload, whose parts are billed. `async with` would let its error replace ours.
            with suppress(BaseError, OSError):
                await writer.__aexit__(type(error), error, error.__traceback__)
            raise
        with _convert_errors():
            await writer.close()

    async def read_blob(self, directory: str, name: str, start: int, stop: int) -> AsyncGenerator[bytes]:
        # One request per range: a slow reader then holds no connection, and cannot exceed the request timeout.
        for offset in range(start, stop, _RANGE_SIZE):
            end = min(offset + _RANGE_SIZE, stop)
            with _convert_errors(FileNotFoundError):
                block = await obstore.get_range_async(self._bucket, f"{directory}/{name}", start=offset, end=end)
            for index in range(0, len(block), BLOCK_SIZE):
                yield bytes(memoryview(block)[index : index + BLOCK_SIZE])

    async def delete_blob(self, directory: str, name: str) -> None:
        with _convert_errors(), suppress(FileNotFoundError):
            await obstore.delete_async(self._bucket, f"{directory}/{name}")

    async def list_blobs(self, directory: str) -> list[str]:
        with _convert_errors():
            pages = obstore.list(self._bucket, directory, chunk_size=1000)
            return [blob["path"].rpartition("/")[2] async for page in pages for blob in page]


@contextmanager
def _convert_errors(*expected_errors: type[Exception]) -> Iterator[None]:
    """Raise StoreUnavailableError for any other error. obstore raises FileNotFoundError for a missing bucket too."""
    try:
        yield
    except expected_errors:
        raise
    except (BaseError, OSError) as error:
        raise StoreUnavailableError(f"The file storage is unavailable: {error}") from error
