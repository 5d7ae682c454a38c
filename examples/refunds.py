"""A refund desk: typed input, dependencies, scopes, a conversation, steering and a durable approval."""

import asyncio
from dataclasses import dataclass, field

from a2a_async import A2AClient, Agent, BearerAuth, HTTPStatusError, Identity, Rejected, TaskContext
from a2a_async.testing import serve

STAFF = {
    "ada-token": Identity("ada", {"email": "ada@example.com", "scope": "orders:write"}),
    "bob-token": Identity("bob", {"email": "bob@example.com"}),
}


@dataclass
class Order:
    id: int
    amount: int


@dataclass
class Approval:
    approved: bool


@dataclass
class Receipt:
    order_id: int
    refunded_by: str
    notes: list[str]
    conversation_total: int


@dataclass
class Payments:
    """Stands in for a payment provider, which ignores a repeated idempotency key."""

    refunds: dict[str, Order] = field(default_factory=dict)
    is_open: asyncio.Event = field(default_factory=asyncio.Event)

    async def refund_order(self, order: Order, idempotency_key: str) -> None:
        await self.is_open.wait()
        self.refunds.setdefault(idempotency_key, order)


agent = Agent("Refund desk")


async def pay_refund(task: TaskContext[Payments], order: Order) -> None:
    await task.deps.refund_order(order, task.step_key)


@agent.skill(durable=True, steerable=True, scopes=["orders:write"])
async def refund(task: TaskContext[Payments], order: Order) -> Receipt | Rejected:
    """Refund an order. A large one needs approval, and messages sent meanwhile become notes."""
    if order.amount > 100:
        approval = await task.request_input(f"Refund {order.amount} for order {order.id}?", schema=Approval)
        if not approval.approved:
            return Rejected("Not approved")
    await task.run_step(pay_refund, task, order, retry=3)
    async with task.open_conversation() as conversation:
        total = conversation.saved.get("total", 0) + order.amount
        conversation.saved["total"] = total
    return Receipt(order.id, task.claims["email"], [note.text for note in task.get_new_messages()], total)


async def main():
    payments = Payments()
    async with (
        serve(agent, deps=payments, auth=BearerAuth(STAFF)) as (_, url),
        A2AClient(auth_token="ada-token") as ada,
        A2AClient(auth_token="bob-token") as bob,
    ):
        try:
            await bob.run_task(url, Order(7, 250))
        except HTTPStatusError as error:
            print("Bob:", error)

        task = await ada.run_task(url, Order(7, 250), context_id="monday")
        print("Question:", task.status.text)
        await ada.submit_task(url, Approval(True), task_id=task.id)
        await ada.submit_task(url, "The parcel was damaged", task_id=task.id)  # steers the running task
        payments.is_open.set()
        async for _ in (stream := ada.stream_task(url, task)):
            pass
        print(stream.task.parse_data(Receipt))
        print((await ada.run_task(url, Order(8, 20), context_id="monday")).parse_data(Receipt))


if __name__ == "__main__":
    asyncio.run(main())
