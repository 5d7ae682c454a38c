"""`task.add_file` and `task.read_file`, and the lifetime of files."""

import hashlib
import random
import re

import pytest
from aiohttp import web
from msgspec.structs import replace

from a2a_async import (
    A2AClient,
    A2AServer,
    Agent,
    BearerAuth,
    EncodingError,
    HTTPStatusError,
    InputRequired,
    Part,
    TaskFailedError,
)
from a2a_async.errors import UnavailableError
from a2a_async.model import generate_id
from a2a_async.server.files.catalog import compute_owner
from a2a_async.server.files.quota import FileQuota, Usage
from a2a_async.stores import MemoryStore
from a2a_async.testing import check_durability, serve, serve_app
from tests.agents import PROTOCOLS, build_limits, create_agent
from tests.front_ends import FRONT_ENDS
from tests.stores.blobs.s3_server import s3_environment, s3_url  # noqa: F401
from tests.support import find_free_port

CONTENT = random.Random(0).randbytes(2**20 + 7)

agent = Agent("Files")


@agent.skill
async def copy(task):
    await task.add_file(task.read_file(task.message.parts[0]), filename="copy.pdf", name="result")


@agent.skill
async def keep(task):
    """Pause, and then return the digest of the first message's file."""
    if len(task.history) == 1:
        return InputRequired("Continue?")
    return hashlib.sha256(b"".join([chunk async for chunk in task.read_file(task.history[0].parts[0])])).hexdigest()


@agent.skill
async def overflow(task):
    try:
        await task.add_file(CONTENT)
    except EncodingError as error:
        return str(error)


def list_blobs(directory):
    return list(directory.glob("a2a-files-*/*"))


async def copy_and_download(client, url, part, path, **options):
    task = await client.run_task(url, part, skill="copy", **options)
    (copied_part,) = task.artifacts[0].parts
    await client.download_file(url, copied_part, path, **options)
    return copied_part


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("front_end", FRONT_ENDS)
async def test_a_skill_reads_an_upload_and_adds_a_file(front_end, protocol, tmp_path):
    async with FRONT_ENDS[front_end](agent) as (client, url):
        upload = await client.upload_file(url, CONTENT)
        part = await copy_and_download(client, url, upload, tmp_path / "copy", protocol=protocol)
    assert part.url.startswith(f"{url}/a2a-files/")
    assert (part.filename, part.media_type, part.metadata) == ("copy.pdf", "application/pdf", upload.metadata)
    assert (tmp_path / "copy").read_bytes() == CONTENT


async def test_a_file_is_private_to_its_tenant_and_all_tenants_share_the_quota(tmp_path):
    async with serve(agent, limits=build_limits(max_file_bytes_per_caller=3 * 4096)) as (client, url):
        upload = await client.upload_file(url, b"secret", tenant="a&b é")
        output = await copy_and_download(client, url, upload, tmp_path / "copy", tenant="a&b é")
        assert (tmp_path / "copy").read_bytes() == b"secret"
        for part in (upload, output):
            await client.download_file(url, part, tmp_path / "copy")  # Its URL names the tenant.
            with pytest.raises(HTTPStatusError, match="another caller or tenant"):
                await client.download_file(url, part, tmp_path / "copy", tenant="other")
            for tenant in (None, "other"):
                with pytest.raises(TaskFailedError, match="another caller or tenant"):
                    await client.run_task(url, part, skill="copy", tenant=tenant)
        await client.upload_file(url, b"x")
        with pytest.raises(HTTPStatusError, match="max_file_bytes_per_caller"):
            await client.upload_file(url, b"x", tenant="other")


@pytest.mark.parametrize("outcome", ["lost", "applied", "applied-and-replaced"])
async def test_a_short_outage_at_any_call_fails_no_skill_and_counts_the_file_once(outcome, tmp_path):
    class FlakyStore(MemoryStore):
        """While it `is_flaky`, the first read of each entry fails, and so does the first write of each value."""

        is_flaky = False

        def is_first_call(self, *call):
            is_first = self.is_flaky and call not in failed_calls
            if is_first:
                failed_calls.add(call)
            return is_first

        async def get_entry(self, key):
            if self.is_first_call(key):
                raise UnavailableError("The store is down")
            return await super().get_entry(key)

        async def swap_entry(self, key, expected_version, entry):
            if not self.is_first_call(key, re.sub(rb"\d+\.\d+", b"", entry.value)):  # without its deadlines
                return await super().swap_entry(key, expected_version, entry)
            if outcome != "lost":
                version = entry.version if outcome == "applied" else generate_id()
                await super().swap_entry(key, expected_version, replace(entry, version=version))
            raise UnavailableError("The store is down")

    async def copy_during_outage(task):
        store.is_flaky = True
        await copy(task)
        store.is_flaky = False

    store = FlakyStore()
    failed_calls = set()
    async with serve(create_agent(copy_during_outage), store=store) as (client, url):
        task = await client.run_task(url, await client.upload_file(url, CONTENT))
        await client.download_file(url, task.artifacts[0].parts[0], tmp_path / "copy")
        assert await FileQuota(store, 0).get_usage(compute_owner(None)) == Usage(2 * len(CONTENT))
    assert (tmp_path / "copy").read_bytes() == CONTENT


async def test_inline_parts_under_a_prefix(tmp_path):
    app = A2AServer(agent).mount(web.Application(), "/agents/files")
    async with serve_app(app) as root_url, A2AClient() as client:
        for part, expected in [(Part(raw=CONTENT), CONTENT), (Part("é"), "é".encode()), (Part(raw=b""), b"")]:
            await copy_and_download(client, f"{root_url}/agents/files", part, tmp_path / "copy")
            assert (tmp_path / "copy").read_bytes() == expected


async def test_a_call_over_grpc_without_public_url_gets_a_relative_url(tmp_path):
    app = A2AServer(agent, grpc_address=f"127.0.0.1:{find_free_port()}").mount(web.Application(), "/prefix")
    async with serve_app(app) as root_url, A2AClient(protocol="grpc") as client:
        url = f"{root_url}/prefix"
        part = await copy_and_download(client, url, await client.upload_file(url, CONTENT), tmp_path / "copy")
    assert part.url.startswith("/a2a-files/")
    assert (tmp_path / "copy").read_bytes() == CONTENT


async def test_replicas_share_files_in_s3(s3_url, tmp_path):  # noqa: F811
    settings = {"store": f"sqlite:///{tmp_path}/tasks.db", "files": s3_url}
    async with serve(agent, **settings) as (client, first_url), serve(agent, **settings) as (_, second_url):
        upload = await client.upload_file(first_url, CONTENT * 6)
        await copy_and_download(client, second_url, upload, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == CONTENT * 6


async def test_files_beside_sqlite_survive_a_restart(tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/tasks.db", "encryption_keys": ["key-" * 8]}
    async with serve(agent, **settings) as (client, url):
        paused = await client.run_task(url, await client.upload_file(url, CONTENT), skill="keep")
    assert len(list_blobs(tmp_path / "tasks.db-files")) == 1
    async with serve(agent, **settings) as (client, url):
        assert (await client.run_task(url, "yes", task_id=paused.id)).text == hashlib.sha256(CONTENT).hexdigest()


async def test_read_file_requests_no_url_and_reads_no_other_callers_file():
    requests = []

    async def record_request(request):
        requests.append(request)
        return web.Response()

    other_app = web.Application()
    other_app.router.add_get("/{path:.*}", record_request)
    auth = BearerAuth({"token-of-ada": "ada", "token-of-bob": "bob"})
    async with serve(agent, auth=auth) as (client, url), serve_app(other_app) as other_url:
        upload = await client.upload_file(url, b"private", headers={"Authorization": "Bearer token-of-ada"})
        cases = [
            (Part(url=f"{other_url}/file"), "does not fetch a file from a URL"),
            (Part(url=f"{other_url}/a2a-files/{'0' * 32}"), "does not exist"),
            (upload, "belongs to another caller"),
            (Part(data={}), "holds JSON data"),
        ]
        for part, reason in cases:
            with pytest.raises(TaskFailedError, match=reason):
                await client.run_task(url, part, skill="copy", headers={"Authorization": "Bearer token-of-bob"})
    assert requests == []


async def test_a_file_over_a_limit_raises_in_the_skill():
    async with serve(agent, limits=build_limits(max_file_bytes_per_caller=2**20)) as (client, url):
        assert "max_file_bytes_per_caller" in (await client.run_task(url, "x", skill="overflow")).text


async def test_add_file_without_storage_names_the_setting(caplog):
    async with serve(agent, files=False) as (client, url):
        with pytest.raises(TaskFailedError):
            await client.run_task(url, Part(raw=b"x"), skill="copy")
    assert "pass files= to A2AServer" in caplog.text


@pytest.mark.parametrize("is_inside_step", [False, True], ids=["top-level", "inside-step"])
async def test_a_crash_at_any_write_neither_repeats_nor_replaces_the_part(is_inside_step):
    durable_agent = Agent("Durable")

    async def add_report(task):
        return (await task.add_file(b"report", filename="report.txt")).url

    @durable_agent.skill(durable=True)
    async def report(task):
        url = await (task.run_step(add_report, task) if is_inside_step else add_report(task))
        await task.request_input("Continue?")
        (part,) = [part for artifact in task.artifacts for part in artifact.parts]
        content = b"".join([chunk async for chunk in task.read_file(part)])
        return f"{part.url == url} {content.decode()}"

    result = await check_durability(durable_agent, "go", answers=["yes"])
    assert result.task.text == "True report"


async def test_a_replay_does_not_read_the_content_again(tmp_path):
    durable_agent = Agent("Durable")
    source = tmp_path / "report.txt"
    source.write_text("report")

    @durable_agent.skill(durable=True)
    async def report(task):
        await task.add_file(source)
        await task.request_input("Continue?")

    async with serve(durable_agent, files=tmp_path) as (client, url):
        paused = await client.run_task(url, "go")
        source.unlink()
        task = await client.run_task(url, "yes", task_id=paused.id)
        assert task.artifacts == paused.artifacts
        assert len(task.artifacts) == len(list_blobs(tmp_path)) == 1
