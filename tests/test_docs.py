"""The manual's code runs, its links resolve, and it covers the public API."""

import ast
import asyncio
import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import a2a_async
from a2a_async import stores, testing
from tests import api_reference

PROJECT_ROOT = Path(__file__).parent.parent
PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CHANGELOG.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
TUTORIAL = PROJECT_ROOT / "docs" / "tutorial.md"
CODE_BLOCK = re.compile(r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.M | re.S)


def read_page(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and CODE_BLOCK.search(read_page(page))],
    ids=lambda page: page.name,
)
async def test_code_blocks_run(page, tmp_path, monkeypatch, capsys):
    """A page's blocks share one namespace, whose test functions run last. A text block is the expected output."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for source, expected_output in CODE_BLOCK.findall(read_page(page)):
        result = eval(compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if asyncio.iscoroutine(result):
            await result
        actual_output = capsys.readouterr().out
        assert not expected_output or actual_output.split() == expected_output.split()
    for name, function in namespace.items():
        if name.startswith("test_"):
            await function()


def test_the_tutorials_files_run_as_it_describes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("A2A_STORE", raising=False)
    monkeypatch.delenv("A2A_TOKEN", raising=False)
    page = read_page(TUTORIAL)
    expected_outputs = {}
    for filename, (source, output) in zip(
        re.findall(r"Save this as `(.*?)`", page), CODE_BLOCK.findall(page), strict=True
    ):
        Path(filename).write_text(source)
        expected_outputs[filename] = output
    command = [sys.executable, "-m", "a2a_async.cli", "serve", "announcer:agent", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            actual_output = subprocess.check_output([sys.executable, "call.py", url], text=True)
        finally:
            server.terminate()
    assert actual_output.split() == expected_outputs["call.py"].split()
    subprocess.run(
        [sys.executable, "-m", "pytest"], env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, check=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_page(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_pages_named_in_the_source_exist():
    source = "".join(map(read_page, PROJECT_ROOT.glob("a2a_async/**/*.py")))
    assert set(re.findall(r"docs/([\w-]+\.md)", source)) <= {page.name for page in PAGES}


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in read_page(PAGES[0]) for page in PAGES[2:])


def test_every_limit_and_error_is_described():
    page = read_page(PROJECT_ROOT / "docs" / "limits.md")
    errors = [name for name in a2a_async.__all__ if name.endswith("Error")]
    names = [*errors, *(field.name for field in dataclasses.fields(a2a_async.Limits))]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("module", [a2a_async, stores, testing])
def test_every_public_name_has_a_docstring(module):
    missing = []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            members = {
                member_name: member
                for member_name, member in vars(value).items()
                if member_name[0] != "_" and (inspect.isfunction(member) or type(member) is property)
            }
            missing += [name] if not value.__doc__ else []
            missing += [
                f"{name}.{member_name}" for member_name in members if not inspect.getdoc(getattr(value, member_name))
            ]
    assert missing == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.generate_reference(), "python -m tests.api_reference"
