"""`a2a-async card`."""

import click

from a2a_async.cli.connection import AgentConnection, add_json_option, agent_command
from a2a_async.cli.output.escaping import format_json
lazy from a2a_async.cli.output.tables import print_card


@agent_command("card")
@click.option("--extended", is_flag=True, help="Get the card for authenticated callers.")
@add_json_option
def show_card(connection: AgentConnection, extended: bool, as_json: bool) -> None:
    """Show an agent's card: its skills, schemas and endpoints."""
    card = connection.run_with_client(
        lambda client: client.get_extended_card(connection.url) if extended else client.discover(connection.url)
    )
    if as_json:
        print(format_json(card))
    else:
        print_card(card)
