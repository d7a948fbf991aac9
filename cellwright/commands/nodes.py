"""`cellwright nodes`."""

from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from cellwright.commands import remote
from cellwright.commands.common import json_option, print_json

if TYPE_CHECKING:
    from cellwright_client.api import Api, Json


@click.command()
@click.option("--failing", is_flag=True, help="Only those that are set aside, or failed recently.")
@click.option(
    "--restore",
    "node",
    metavar="NODE",
    help="Put this node back in service, and forget its failures. For administrators.",
)
@json_option
@remote.with_api
def command(api: "Api", failing: bool, node: str | None, as_json: bool) -> None:
    """List the nodes, with their state, the use of their GPUs and whose work is on them."""
    from cellwright.client import cluster_views, views
    from cellwright_client.api import MAX_PAGE_ITEMS

    if node is None:
        query = {"failing": "true" if failing else None, "limit": MAX_PAGE_ITEMS}
        nodes = list(api.items("/v1/nodes", query))
        document: Json = {"items": nodes, "next": None}
    elif not node.strip("."):
        raise click.BadParameter("name a node", param_hint="--restore")
    else:
        document = api.call("POST", f"/v1/nodes/{quote(node, safe='')}/restore")
        nodes = [document]
    if as_json:
        print_json(document)
    elif nodes:
        views.show(cluster_views.node_table(nodes))
    else:
        none_failing = "No node is set aside, or has failures that count against it."
        views.show([none_failing if failing else "There are no nodes."])
