"""Checks against the OpenAPI files of CAMARA and 3GPP, which are made only if SOVA_OPERATOR_APIS names their folder.

The files are not ours to ship, and no package holds them. docs/infrastructure.md says which they are.
"""

import functools
import os
from datetime import datetime
from pathlib import Path
from urllib.parse import urljoin

from jsonschema import Draft4Validator, FormatChecker, validators
from referencing import Registry
from referencing.jsonschema import DRAFT4
from ruamel.yaml import YAML

FOLDER = os.environ.get("SOVA_OPERATOR_APIS")


def breaches(value, file, *keys):
    """Of the schema that the keys lead to in the file."""
    if not FOLDER:
        return []
    _followed.clear()
    validator = _Validator({"$ref": _follow(f"{file}#", *keys)[0]}, registry=_REGISTRY, format_checker=_formats())
    return [f"{it.json_path}: {it.message}" for it in validator.iter_errors(value)]


def check(value, file, schema):
    assert breaches(value, file, "components", "schemas", schema) == []
    return value


def check_operation(file, root, method, path, name, scope):
    """That a mock's route is the published one."""
    if FOLDER:
        operation = _document(file)["paths"][path][method]
        assert _document(file)["servers"][0]["url"] == "{apiRoot}" + root
        assert (operation["operationId"], operation.get("security")) == (name, scope and [{"openId": [scope]}])


@functools.cache
def _document(name):
    return YAML(typ="safe").load(Path(FOLDER, name))


def _follow(place, *keys):
    for key in keys:
        place, node = _follow(place)
        place = urljoin(place, node["$ref"]) if "$ref" in node else place
        place += "/" + key.replace("~", "~0").replace("/", "~1")
    return place, _REGISTRY.resolver().lookup(place).contents


def _formats():
    checker = FormatChecker(["uuid", "ipv4", "ipv6"])
    is_moment = lambda it: not isinstance(it, str) or datetime.fromisoformat(it).tzinfo  # noqa: E731
    checker.checks("date-time", ValueError)(is_moment)
    return checker


def _discriminator(validator, rule, instance, schema):
    """The subtype refers back to its base, so each instance is followed down only once."""
    if isinstance(instance, dict) and id(instance) not in _followed:
        _followed.add(id(instance))
        if subtype := rule["mapping"].get(instance.get(rule["propertyName"])):
            yield from validator.descend(instance, {"$ref": subtype})


_followed = set()
_Validator = validators.extend(Draft4Validator, {"discriminator": _discriminator})
_REGISTRY = Registry(retrieve=lambda name: DRAFT4.create_resource(_document(name)))
