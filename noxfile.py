"""`nox` runs the tests and every check. `nox -s bench` runs the benchmarks."""

import shutil
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|venv"
nox.options.sessions = ["tests", "lint", "types", "imports", "package"]

ROOT = Path(__file__).parent
TYPE_STUBS = ["types-grpcio", "types-grpcio-health-checking", "types-grpcio-reflection", "types-protobuf"]

# What each extra must make possible in an environment that has nothing else.
EXTRAS = {
    "agentscope": "from a2a_async.integrations.agentscope import AgentScopeAdapter; AgentScopeAdapter()",
    "cli": "from a2a_async.cli import main; import sys; sys.argv[1:] = ['send', '--help']; main()",
    "encryption": "import a2a_async.stores.encryption.cipher",
    "grpc": "import a2a_async.wire.grpc",
    "inspector": "from importlib.resources import read_binary; read_binary('a2a_async.inspector', 'static/main.js')",
    "jose": "import a2a_async.wire.signing; a2a_async.JWTAuth('', issuer='i', audience='a')",
    "mcp": "import a2a_async.bridges.mcp",
    "langgraph": "from a2a_async.integrations.langgraph import LangGraphAdapter; LangGraphAdapter()",
    "openai-agents": "from a2a_async.integrations.openai_agents import OpenAIAgentsAdapter; OpenAIAgentsAdapter()",
    "mysql": "from a2a_async.stores import MySQLStore; MySQLStore('mysql://127.0.0.1/agents')",
    "otel": "import opentelemetry.trace, opentelemetry.metrics",
    "postgresql": "from a2a_async.stores import PostgresStore; PostgresStore('postgresql://127.0.0.1/agents')",
    "pydantic-ai": "from a2a_async.integrations.pydantic_ai import A2ADurability; A2ADurability()",
    "redis": "from a2a_async.stores import RedisStore; RedisStore('redis://127.0.0.1')",
    "s3": "import a2a_async.stores.blobs.s3",
}


@nox.session(python="3.15")
def tests(session):
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session
def lint(session):
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session):
    session.install("-e", f".[{','.join(EXTRAS)}]", "mypy", *TYPE_STUBS)
    session.run("mypy")


@nox.session
def imports(session):
    session.install("-e", ".", "import-linter")
    session.run("lint-imports")


@nox.session
def package(session):
    """A wheel and a git URL each install, alone and with each extra, and run the main job elsewhere."""
    session.install("uv")
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        session.run("uv", "build", "--quiet", "--wheel", "--out-dir", ".", str(ROOT))
        shutil.copy(ROOT / "examples" / "quickstart.py", ".")
        for source in (next(Path(scratch).glob("*.whl")).as_uri(), f"git+{ROOT.as_uri()}"):
            for extra, program in {"": "import a2a_async", **EXTRAS}.items():
                session.run("uv", "venv", "--quiet", "--clear", "clean")
                requirement = f"a2a-async[{extra}] @ {source}" if extra else source
                session.run("uv", "pip", "install", "--quiet", "--python", "clean", requirement)
                for arguments in (["-c", program], ["quickstart.py", "quickstart.py"]):
                    session.run("clean/bin/python", *arguments, external=True, silent=True)
        assert list(Path("clean").glob("**/a2a_async/py.typed"))


@nox.session
def bench(session):
    session.install("-e", ".[test]", "a2a-sdk[sqlite]", "aiohttp-sse", "dbos", "httptools", "sse-starlette")
    if shutil.which("npm"):
        session.run("npm", "ci", "--silent", "--prefix", "tests", external=True)
    session.run("python", "-m", "tests.benchmarks", *session.posargs)
