"""The agent that the CLI tests call. It is also the module that `serve` loads."""

import asyncio

from a2a_async import Agent, AuthRequired, Failed, InputRequired, Part, Rejected

# Clears the screen, sets the title and the clipboard, and is markup to rich.
CONTROL_SEQUENCES = "\x1b[2J\x1b]0;owned\x07\x1b]52;c;eA==\x07\x9b31m[red]x[/blue]"
ESCAPED_SEQUENCES = r"\x1b[2J\x1b]0;owned\x07\x1b]52;c;eA==\x07\x9b31m[red]x[/blue]"


def create_agent():
    agent = Agent("Sample", "Does what tests ask")
    agent.release_event = asyncio.Event()
    agent.received = []

    @agent.skill(examples=["hello"])
    async def echo(task):
        """Say it back."""
        agent.received.append(task)
        await task.write(task.message.text or "no text")

    @agent.skill
    async def gated(task):
        await task.progress("halfway there", 50)
        await task.write("before\nmid")
        await agent.release_event.wait()
        await task.write("dle\nafter\n")

    @agent.skill
    async def count(task):
        for number in range(int(task.message.text)):
            await task.write(f"{number}\n")

    @agent.skill
    async def sleep(task):
        await task.write("sleeping\n")
        await asyncio.sleep(float(task.message.text))
        return "awake"

    @agent.skill
    async def ask(task):
        if "asked" not in task.saved:
            task.saved["asked"] = True
            await task.write("planned")
            return InputRequired(task.message.text)
        return "deployed" if task.message.text == "yes" else Rejected("Not approved")

    @agent.skill
    async def login(task):
        return AuthRequired("Sign in first")

    @agent.skill
    async def fail(task):
        await task.write("partial")
        return Failed(task.message.text)

    @agent.skill
    async def files(task):
        for number, name in enumerate(task.message.data):
            await task.add_artifact(b"file %d" % number, filename=name)

    @agent.skill
    async def mixed(task):
        await task.emit("PLAN", {"step": 1})
        await task.add_artifact([Part("Here:"), Part(data={"n": 2**70}), Part(url="http://127.0.0.1/x.pdf")])
        await task.add_artifact("a,b\r\n", filename="table.csv")

    @agent.skill
    async def interleave(task):
        await task.write("a1 ", name="a")
        await task.write("b1 ", name="b")
        await agent.release_event.wait()
        await task.write("b2", name="b")
        await task.write("a2", name="a")

    @agent.skill
    async def revise(task):
        first, second = task.message.data
        await task.add_artifact(first, artifact_id="text")
        await agent.release_event.wait()
        await task.add_artifact(second, artifact_id="text")

    @agent.skill(direct=True)
    async def direct(task):
        return "at once"

    return agent


agent = create_agent()
