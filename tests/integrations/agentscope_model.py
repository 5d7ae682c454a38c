"""A real AgentScope agent whose model follows a script."""

import json

from agentscope.agent import Agent, InjectionConfig
from agentscope.credential import CredentialBase
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ThinkingBlock, ToolCallBlock
from agentscope.model import ChatModelBase, ChatResponse
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, Toolkit


class ScriptedModel(ChatModelBase):
    """Each call streams the next list of steps: text, a block, an exception, or a function to await."""

    def __init__(self, *script):
        super().__init__(CredentialBase(), "scripted", self.Parameters())
        self.formatter = OpenAIChatFormatter()
        self.script = list(script)
        self.prompts = []
        self.open_call_count = 0

    async def _call_api(self, model_name, messages, **_):
        self.prompts.append([message.model_copy(deep=True) for message in messages])
        return self._stream_steps(self.script.pop(0))

    async def _stream_steps(self, steps):
        self.open_call_count += 1
        try:
            for step in steps:
                if isinstance(step, Exception):
                    raise step
                if callable(step):
                    await step()
                else:
                    yield ChatResponse([TextBlock(id="t", text=step) if type(step) is str else step], False)
        finally:
            self.open_call_count -= 1

    def get_tool_results(self):
        """Return the tool results in the last prompt, as {id: (state, text)}."""
        blocks = [block for message in self.prompts[-1] for block in message.get_content_blocks("tool_result")]
        return {b.id: (b.state, b.output if type(b.output) is str else b.output[0].text) for b in blocks}


def build_thinking(text):
    return ThinkingBlock(id="thought", thinking=text)


def build_call(id, name, fragment=None, **arguments):
    return ToolCallBlock(id=id, name=name, input=fragment or json.dumps(arguments))


def create_allowed_tool(function):
    return FunctionTool(function, permission=PermissionDecision(PermissionBehavior.ALLOW, "allowed"))


def create_agent(model, *tools, hints=False, **settings):
    injection = InjectionConfig(emit_hint_event=hints)
    return Agent("Friday", "Help.", model, Toolkit(list(tools)), injection_config=injection, **settings)
