"""Labels each node as spot or on-demand, and with the cloud tags that the config names."""

import json
import re
from dataclasses import dataclass, field

from componentize_py_types import Err, Ok, Result
from wit_world import exports
from wit_world.exports.plugin import Description, Setup
from wit_world.exports.policy import Outcome, Subject
from wit_world.imports import config_json
from wit_world.imports.types import Failure, Instance

LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)


@dataclass
class Config:
    domain: str = "example.com"
    tags: list[str] = field(default_factory=list)


def read_config() -> Config:
    """Every call runs in a fresh instance, so each reads the config. It may be written as YAML or JSON."""
    try:
        return Config(**json.loads(config_json.get()))
    except (TypeError, ValueError) as error:
        raise Err(f"the config must have `domain` and `tags`: {error}") from error


def decide(config: Config, instance: Instance) -> Outcome:
    labels = [(f"{config.domain}/capacity", "spot" if instance.spot else "on-demand")]
    warnings = []
    facts = dict(instance.facts)
    for tag in config.tags:
        value = facts.get(f"tags.{tag}")
        if value is None:
            continue
        if LABEL_VALUE.fullmatch(value):
            labels.append((f"{config.domain}/{tag}", value))
        else:
            warnings.append(f"the tag {tag} is not a valid label value")
    return Outcome(
        labels=labels,
        dropped_labels=[],
        annotations=[],
        taints=[],
        zone=None,
        region=None,
        instance_type=None,
        provider_id=None,
        addresses=[],
        facts=[],
        warnings=warnings,
    )


class Plugin(exports.Plugin):
    def describe(self) -> Description:
        return Description("{{name}}", "0.1.0", "Labels nodes with their capacity type and cloud tags", env=[])

    def configure(self) -> Setup:
        read_config()
        return Setup(endpoints=[], batch_size=64, concurrency=2, warnings=[], options=[])


class Policy(exports.Policy):
    def evaluate(self, subjects: list[Subject]) -> list[Result[Outcome, Failure]]:
        config = read_config()
        return [Ok(decide(config, subject.instance)) for subject in subjects]
