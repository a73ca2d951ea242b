"""Finds each node's machine in an inventory that answers `GET URL/machines/NAME` with JSON."""

import json
from typing import Any
from urllib.parse import quote

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import instances
from wit_world.exports.plugin import Credential, Description, Endpoint, Secret, Setup
from wit_world.imports import config_json, http
from wit_world.imports.types import Address, AddressKind, Failure, FailureKind, Instance, Node, Power

ENDPOINT = "inventory"
SCHEME = "inventory://"


def to_instance(machine: dict[str, Any]) -> Instance:
    return Instance(
        provider_id=SCHEME + machine["id"],
        instance_id=machine["id"],
        addresses=[Address(AddressKind.INTERNAL_IP, ip, verified=True) for ip in machine.get("addresses", [])],
        other_addresses=[],
        owned_prefixes=[],
        zone=machine.get("zone"),
        region=machine.get("region"),
        instance_type=machine.get("type"),
        power=Power.UNKNOWN,
        spot=False,
        evicted=None,
        labels=[],
        annotations=[],
        pod_offers=[],
        facts=[(f"tags.{key}", value) for key, value in machine.get("tags", {}).items()],
        warnings=[],
    )


def failed(kind: FailureKind, message: str) -> instances.Verdict:
    return instances.Verdict_Failed(Failure(kind, message, retry_after_ms=None))


def find(node: Node) -> instances.Verdict:
    if node.provider_id and not node.provider_id.startswith(SCHEME):
        return instances.Verdict_NotMine()
    path = "machines/" + quote(node.name, safe="")
    try:
        response = http.send(http.Request(ENDPOINT, "GET", path, [], [], b"", changes=False, timeout_ms=None))
    except Err as error:
        return instances.Verdict_Failed(error.value)
    if response.status == 404:
        # Not `gone`, which can delete the Node: a wrong URL gives a 404 too.
        return instances.Verdict_Absent(instances.Absence("the inventory has no such machine", complete=False))
    if response.status != 200:
        kind = FailureKind.UNAUTHORIZED if response.status in (401, 403) else FailureKind.RETRYABLE
        return failed(kind, f"HTTP {response.status}")
    try:
        return instances.Verdict_Found(to_instance(json.loads(response.body)))
    except (KeyError, TypeError, ValueError) as error:
        return failed(FailureKind.RETRYABLE, f"the reply is not the expected JSON: {error}")


class Plugin(exports.Plugin):
    def describe(self) -> Description:
        return Description("{{name}}", "0.1.0", "Finds machines in an HTTP inventory", env=[])

    def configure(self) -> Setup:
        try:
            # The operator may write YAML or JSON.
            config = json.loads(config_json.get())
            url, source = config["url"], config.get("tokenFrom")
        except (KeyError, TypeError, ValueError) as error:
            raise Err(f"the config must have a `url`: {error}") from error
        # The host reads the token and adds it to each request; this code never sees it.
        credential = Credential("bearer", [Secret("token", [source])], options=[]) if source else None
        endpoint = Endpoint(ENDPOINT, [url], credential, options=[])
        return Setup([endpoint], batch_size=1, concurrency=4, warnings=[], options=[])


class Instances(exports.Instances):
    def lookup(self, query: instances.Query, nodes: list[Node]) -> list[instances.Verdict]:
        return [find(node) for node in nodes]
