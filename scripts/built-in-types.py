#!/usr/bin/env python3
"""Prints crates/usher-core/src/built_in_types.txt: how each field of the built-in kinds is written as JSON.

OpenAPI does not say which fields are left out when they are zero, so this reads the Go types.

Usage: scripts/built-in-types.py API APIMACHINERY
The arguments are the folders of the Go modules k8s.io/api and k8s.io/apimachinery.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SCALARS = {
    "string": "text",
    "bool": "bool",
    "int32": "int",
    "int64": "int",
    "[]byte": "bytes",
    "types.UID": "text",
    "types.NodeName": "text",
    "resource.Quantity": "quantity",
    "intstr.IntOrString": "int-or-text",
    "core.v1.ResourceList": "{milli-quantity",
}
VERSIONS = ("v1", "v2")

# The package that each imported name stands for.
Imports = dict[str, str]

# By struct, each field's Go type, the parts of its JSON tag, and the package and imports of its file.
structs: dict[str, list[tuple[str, list[str], str, Imports]]] = {}
aliases: dict[str, tuple[str, str, Imports]] = {}
kinds: dict[str, str] = {}


def read_package(folder: Path) -> None:
    package = f"{folder.parent.name}.{folder.name}"
    registration = (folder / "register.go").read_text()
    group = re.findall(r'GroupName = "(.*)"', registration)[0]
    for file in sorted(folder.glob("*.go")):
        if file.name.endswith("_test.go") or "generated" in file.name:
            continue
        text = re.sub(r"/\*.*?\*/", "", re.sub(r"(?m)^\s*//.*$", "", file.read_text()), flags=re.DOTALL)
        imports = re.findall(r'(?m)^(?:import)?\s+(\w*) ?"k8s.io/[^"]*?(\w+)/(v\d)"', text)
        names = {alias or version: f"{name}.{version}" for alias, name, version in imports}
        for name, body in re.findall(r"(?ms)^type (\w+) struct ?\{(\}|.*?^\})", text):
            fields = re.findall(r'(?m)^\s*(?:\w+\s+)?(\S+)\s+`[^`]*?json:"([^"]*)"', body)
            structs[f"{package}.{name}"] = [(go, tag.split(","), package, names) for go, tag in fields]
            is_registered = f"&{name}{{}}" in registration
            if is_registered and "metav1.ObjectMeta" in body and package != "meta.v1":
                kinds[f"{group}/{folder.name}/{name}".lstrip("/")] = f"{package}.{name}"
        for name, go in re.findall(r"(?m)^type (\w+) (?:= )?([^\s{]+)\s*(?://.*)?$", text):
            aliases[f"{package}.{name}"] = (go, package, names)


def resolve(go: str, package: str, names: Imports) -> str:
    go = go.lstrip("*")
    if go in SCALARS:
        return SCALARS[go]
    if container := re.match(r"\[\]|map\[[^\]]*\]", go):
        opening = "[" if container[0] == "[]" else "{"
        return opening + resolve(go[container.end() :], package, names)
    owner, _, name = go.rpartition(".")
    full = f"{names.get(owner, owner) or package}.{name}"
    if full in SCALARS:
        return SCALARS[full]
    if full in aliases:
        return resolve(*aliases[full])
    has_own_encoding = full.startswith("meta.") and name in ("Time", "MicroTime", "Duration", "FieldsV1")
    return full if full in structs and not has_own_encoding else "any"


def fields_of(struct: str) -> Iterator[tuple[str, str, str]]:
    for go, (name, *options), package, names in structs[struct]:
        shape = resolve(go, package, names)
        if name == "":
            yield from fields_of(shape)
        elif name != "-":
            is_omitted = "omitempty" in options or "omitzero" in options
            if go.startswith("*"):
                yield name, "?" if is_omitted else "~", shape
            elif shape == "any":
                yield name, "?", shape
            else:
                is_struct = shape in structs or shape in ("quantity", "int-or-text")
                yield name, "=" if is_omitted and not is_struct else "!", shape


api, machinery = map(Path, sys.argv[1:])
read_package(machinery / "pkg/apis/meta/v1")
for folder in sorted(api.glob("*/*")):
    if folder.name in VERSIONS:
        read_package(folder)

lines: dict[str, str] = {}
needed = list(kinds.values())
while needed:
    struct = needed.pop()
    if struct in structs and struct not in lines:
        fields = list(fields_of(struct))
        lines[struct] = " ".join([struct, *map("".join, fields)])
        needed += [shape.lstrip("[{") for _, _, shape in fields]

print("# Written by scripts/built-in-types.py. built_in_types.rs explains the notation.")
for kind, struct in sorted(kinds.items()):
    print(kind, struct)
for _, line in sorted(lines.items()):
    print(line)
