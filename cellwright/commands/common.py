"""Options and output that several subcommands share."""

import json
from typing import Any, NamedTuple

import click

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document instead of text."
)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


class Address(NamedTuple):
    host: str
    port: int


class AddressType(click.ParamType[Address]):
    """HOST:PORT, [IPV6]:PORT, or :PORT for every interface."""

    name = "host:port"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> Address:
        if isinstance(value, Address):
            return value
        host, colon, port = str(value).strip().rpartition(":")
        if not (colon and port.isdecimal() and len(port) <= 5 and int(port) <= 65_535):
            self.fail(f"{value!r} is not HOST:PORT, such as 127.0.0.1:9096", param, ctx)
        return Address(host.strip("[]") or "0.0.0.0", int(port))
