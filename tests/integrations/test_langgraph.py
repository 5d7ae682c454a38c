"""What is particular to LangGraph. test_frameworks.py has the shared behavior."""

import asyncio
import operator
import os
from base64 import b64encode
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import CachePolicy, Overwrite, RetryPolicy, interrupt

from a2a_async import Part, TaskFailedError, TaskState
from a2a_async.integrations.langgraph import run_graph
from a2a_async.integrations.langgraph.checkpointer import create_checkpointer
from a2a_async.testing import check_durability
from tests.integrations.frameworks import FRAMEWORKS, connect_model, create_a2a_agent, serve_skill_body
from tests.integrations.model_server import Call, abort_connection


@pytest.fixture(params=[False, True], ids=["ordinary", "durable"])
def serve_graph(request):
    return lambda graph: serve_skill_body(partial(run_graph, graph=graph), durable=request.param)


def compile_sequence(state_class, *nodes, **options):
    return StateGraph(state_class).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


def create_reply_node(name, text):
    async def reply(state):
        return {"messages": await GenericFakeChatModel(messages=iter([text])).ainvoke(state["messages"])}

    reply.__name__ = name
    return reply


class CounterState(TypedDict):
    word: str
    words: Annotated[list[str], operator.add]
    lengths: Annotated[list[int], DeltaChannel(lambda state, writes: [*state, *(n for write in writes for n in write)])]


def count_word(state):
    return {"words": [state["word"]], "lengths": [len(state["word"])]}


async def test_a_graph_without_messages_takes_text_or_data_and_returns_its_state(serve_graph):
    async with serve_graph(compile_sequence(CounterState, count_word, checkpointer=InMemorySaver())) as deployment:
        task = await deployment.run_task("a")
        await deployment.run_task('{"word": "bb"}', context_id=task.context_id)
        task = await deployment.run_task({"word": "ccc"}, context_id=task.context_id)
        assert task.data == {"word": "ccc", "words": ["a", "bb", "ccc"], "lengths": [1, 2, 3]}
        with pytest.raises(TaskFailedError, match=r"rejected.*input fields: word, words"):
            await deployment.run_task([1])


async def test_interrupts_in_a_subgraph_are_asked_in_turn_and_validated(serve_graph):
    async def ask_questions(state):
        city = interrupt("Which city?")
        nights = interrupt({"question": "How many nights?"}, response_schema=int)
        confirmed = interrupt("Book it?", response_schema=bool)
        return {"messages": AIMessage(f"{city} {nights!r} {confirmed}")}

    subgraph = compile_sequence(MessagesState, ask_questions)
    graph = StateGraph(MessagesState).add_node("booking", subgraph).add_edge(START, "booking").compile()
    questions = []
    async with serve_graph(graph) as deployment:
        task = await deployment.run_task("Book a hotel")
        for answer in ("Oslo", "many", "3", "deny"):
            questions.append(task.status.text)
            task = await deployment.run_task(answer, task_id=task.id)
    assert questions[:2] + questions[3:] == ["Which city?", "How many nights?", "Book it?"]
    assert "valid integer" in questions[2]
    assert task.text == "Oslo 3 False"


async def test_json_text_answers_an_interrupt_with_a_structured_schema(serve_graph):
    def sum_nights(state):
        return {"messages": AIMessage(str(sum(interrupt("Which nights?", response_schema=list[int]))))}

    async with serve_graph(compile_sequence(MessagesState, sum_nights)) as deployment:
        task = await deployment.run_task("Go")
        assert "valid list" in (await deployment.run_task("[1,", task_id=task.id)).status.text
        assert (await deployment.run_task("[1, 2]", task_id=task.id)).text == "3"


async def test_a_breakpoint_is_an_approval(serve_graph):
    nodes = create_reply_node("draft", "A draft."), create_reply_node("send", "Sent.")
    async with serve_graph(compile_sequence(MessagesState, *nodes, interrupt_before=["send"])) as deployment:
        task = await deployment.run_task("Write")
        assert (task.state, task.status.text) == (TaskState.INPUT_REQUIRED, "Allow send?")
        assert (await deployment.run_task("yes", task_id=task.id)).text.split() == ["A", "draft.", "Sent."]
        task = await deployment.run_task("Write")
        with pytest.raises(TaskFailedError, match="Not approved"):
            await deployment.run_task("no", task_id=task.id)


async def test_the_input_and_output_schemas_decide_whether_messages_are_used(serve_graph):
    class Question(TypedDict):
        question: str

    class Answer(TypedDict):
        length: int

    class State(Question, Answer):
        messages: list

    builder = StateGraph(State, input_schema=Question, output_schema=Answer)
    builder.add_node("measure", lambda state: {"length": len(state["question"])}).add_edge(START, "measure")
    async with serve_graph(builder.compile()) as deployment:
        assert (await deployment.run_task("Why?")).data == {"length": 4}


async def test_the_text_of_parallel_nodes_is_not_interleaved(serve_graph):
    texts = [" ".join(letter * 10) for letter in "abcde"]
    builder = StateGraph(MessagesState)
    for name, text in zip("abcde", texts, strict=True):
        builder.add_node(create_reply_node(name, text)).add_edge(START, name)
    async with serve_graph(builder.compile()) as deployment:
        assert sorted((await deployment.run_task("Go")).text.split("\n\n")) == texts


async def test_the_text_of_concurrent_model_calls_in_one_node_is_not_interleaved(serve_graph):
    texts = [" ".join(letter * 10) for letter in "ab"]

    async def call_models(state):
        models = [GenericFakeChatModel(messages=iter([text])) for text in texts]
        return {"messages": await asyncio.gather(*(model.ainvoke("Go") for model in models))}

    async with serve_graph(compile_sequence(MessagesState, call_models)) as deployment:
        assert sorted((await deployment.run_task("Go")).text.split("\n\n")) == texts


@pytest.mark.parametrize("retry_mechanism", ["node", "middleware"])
async def test_a_retried_response_replaces_the_incomplete_one(serve_graph, retry_mechanism):
    async def fail_first_request(request):
        if len(model.requests) == 1:
            model.script = [["Hello", " again."]]
            await abort_connection(request)

    async def call_model(state):
        return {"messages": await chat_model.ainvoke("Go")}

    async with connect_model(["Hel", Call("c", "deploy"), fail_first_request]) as (model, client):
        chat_model = FRAMEWORKS["langgraph"].build_model(client)
        if retry_mechanism == "node":
            policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
            builder = StateGraph(MessagesState).add_node(create_reply_node("greet", "Hi.")).add_edge(START, "greet")
            graph = builder.add_node(call_model, retry_policy=policy).add_edge("greet", "call_model").compile()
        else:
            graph = create_agent(chat_model, middleware=[ModelRetryMiddleware(initial_delay=0)])
        async with serve_graph(graph) as deployment:
            task, events = await deployment.stream_events("Go")
    assert task.text == ("Hi.\n\n" if retry_mechanism == "node" else "") + "Hello again."
    assert ("TOOL_RESULT", {"toolCallId": "c", "isError": True, "state": "interrupted"}) in events


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "ai", "content": "No."},
        [("assistant", "No.")],
        Overwrite([AIMessage("No.")]),
        AIMessage([{"type": "refusal", "refusal": "No."}]),
        AIMessage("", additional_kwargs={"refusal": "No."}, response_metadata={"model_provider": "openai"}),
    ],
    ids=["dict", "tuple", "overwrite", "refusal block", "refusal field"],
)
async def test_every_form_of_a_reply_is_the_answer(serve_graph, reply):
    def write_answer(state):
        return {"messages": reply}

    async with serve_graph(compile_sequence(MessagesState, write_answer)) as deployment:
        assert (await deployment.run_task("Go")).text == "No."


async def test_a_reply_as_a_dict_is_sent_once(serve_graph):
    class State(TypedDict):
        messages: list

    async def call_model(state):
        reply = await GenericFakeChatModel(messages=iter(["One."])).ainvoke("Go")
        return {"messages": [*state["messages"], {"role": "assistant", "content": reply.content}]}

    def append_reply(state):
        return {"messages": [*state["messages"], {"role": "assistant", "content": "Two."}, {"own": "format"}]}

    subgraph = compile_sequence(State, call_model, append_reply)
    graph = StateGraph(State).add_node("writer", subgraph).add_edge(START, "writer").compile()
    async with serve_graph(graph) as deployment:
        assert (await deployment.run_task("Go")).text == "One.\n\nTwo."


@pytest.mark.parametrize("interrupt_mode", ["batched", "per_call"])
@pytest.mark.parametrize(
    ("allowed_decisions", "answer", "expected_result"),
    [
        (["approve", "reject"], "yes", "live"),
        (["approve", "reject"], "no", "User rejected"),
        (["edit"], "yes", "live"),
        (["approve", "respond"], "no", "The user denied"),
        (["respond"], {"results": {"c": "Not today"}}, "Not today"),
        (["approve"], "no", None),
    ],
)
async def test_an_answer_becomes_a_decision_that_the_middleware_allows(
    interrupt_mode, allowed_decisions, answer, expected_result
):
    async def deploy_build():
        """Deploy."""
        return "live"

    middleware = HumanInTheLoopMiddleware(
        {"deploy_build": {"allowed_decisions": allowed_decisions}}, interrupt_mode=interrupt_mode
    )
    async with connect_model([Call("c", "deploy_build")], ["Done."]) as (model, client):
        graph = create_agent(FRAMEWORKS["langgraph"].build_model(client), [deploy_build], middleware=[middleware])
        async with serve_skill_body(partial(run_graph, graph=graph)) as deployment:
            task = await deployment.run_task("Go")
            assert task.data == {"toolCalls": [{"id": "c", "name": "deploy_build", "input": "{}"}]}
            task, _ = await deployment.stream_events(answer, task_id=task.id)
    if expected_result:
        assert expected_result in model.get_texts("tool")[0]
    assert task.state == (TaskState.COMPLETED if expected_result else TaskState.REJECTED)


async def test_custom_parts_are_events_and_generated_files_are_artifacts(serve_graph):
    async def draw(state):
        get_stream_writer()({"percent": 50})
        return {"messages": AIMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])}

    async with serve_graph(compile_sequence(MessagesState, draw)) as deployment:
        task, events = await deployment.stream_events("Draw")
    assert ("CUSTOM", {"name": "custom", "value": {"percent": 50}}) in events
    assert task.artifacts[0].parts == [Part(raw=bytes(3), media_type="image/png")]


async def test_an_entrypoint_keeps_its_previous_value(serve_graph):
    @entrypoint(checkpointer=InMemorySaver())
    async def join_words(word, *, previous=None):
        return f"{previous} {word}" if previous else word

    async with serve_graph(join_words) as deployment:
        task = await deployment.run_task("a")
        assert (await deployment.run_task("b", context_id=task.context_id)).text == "a b"


@pytest.mark.parametrize(("result", "expected_text"), [("It is 4", "It is 4"), ("4", "It is 4\n\n4")])
async def test_an_entrypoints_result_is_omitted_if_it_is_the_streamed_response(result, expected_text):
    @entrypoint()
    async def write_answer(question):
        await GenericFakeChatModel(messages=iter(["It is 4"])).ainvoke(question)
        return result

    agent = create_a2a_agent(partial(run_graph, graph=write_answer, memory=False), durable=True)
    assert (await check_durability(agent, "Go")).task.text == expected_text


async def test_a_crash_never_repeats_the_messages_of_a_subgraph():
    subgraph = compile_sequence(MessagesState, create_reply_node("draft", "One."), create_reply_node("edit", "Two."))
    graph = StateGraph(MessagesState).add_node("writer", subgraph).add_edge(START, "writer").compile()
    report = await check_durability(create_a2a_agent(partial(run_graph, graph=graph, memory=False), durable=True), "Go")
    assert report.task.text == "One.\n\nTwo."


@pytest.mark.parametrize("reducer", [add_messages, operator.add])
async def test_a_crash_never_repeats_the_dict_replies_of_a_subgraph(reducer):
    class State(TypedDict):
        messages: Annotated[list, reducer]

    def write_response(state):
        return {"messages": [{"role": "assistant", "content": "One."}]}

    graph = (
        StateGraph(State)
        .add_node("writer", compile_sequence(State, write_response))
        .add_edge(START, "writer")
        .compile()
    )
    report = await check_durability(create_a2a_agent(partial(run_graph, graph=graph, memory=False), durable=True), "Go")
    assert report.task.text == "One."


async def test_the_reply_of_a_cached_node_is_sent_once(serve_graph):
    def request_confirmation(state):
        interrupt("Continue?")

    policy = CachePolicy(key_func=lambda _: "key")
    builder = StateGraph(MessagesState).add_node(create_reply_node("greet", "Hi."), cache_policy=policy)
    builder.add_node(request_confirmation).add_edge(START, "greet").add_edge(START, "request_confirmation")
    async with serve_graph(builder.compile(cache=InMemoryCache())) as deployment:
        for _ in range(2):
            task = await deployment.run_task("Go")
            assert (await deployment.run_task("yes", task_id=task.id)).text == "Hi."


async def test_the_records_of_a_long_run_grow_linearly():
    async def append_message(state):
        await asyncio.sleep(0)
        return {"messages": AIMessage(b64encode(os.urandom(3000)).decode())}

    builder = StateGraph(MessagesState).add_node(append_message).add_edge(START, "append_message")
    builder.add_conditional_edges(
        "append_message", lambda state: "append_message" if len(state["messages"]) < 50 else []
    )
    source, destination = (create_checkpointer(builder.compile()) for _ in range(2))
    config = {"configurable": {"thread_id": "thread"}}
    state = await builder.compile(source).ainvoke({"messages": []}, config)
    records = source.log.take_records()
    destination.apply_records(records)
    assert (await builder.compile(destination).aget_state(config)).values == state
    assert len(repr(records)) < 4 * 50 * 4000


async def test_a_node_cannot_read_the_step_key_that_parallel_nodes_would_share():
    async def run_skill(task):
        def read_key(state):
            with pytest.raises(TypeError, match="not available in a graph"):
                _ = task.step_key
            return {"messages": AIMessage("Rejected")}

        await run_graph(task, compile_sequence(MessagesState, read_key))
        await task.write(f" {await task.run_step(lambda: len(task.step_key))}")

    async with serve_skill_body(run_skill, durable=True) as deployment:
        assert (await deployment.run_task("Go")).text == "Rejected 32"
