"""The limits on an XML file. Parsers expand entities, and gather a tag, without any."""

import re
from pathlib import Path

from starflow import StarflowError
from starflow_plugins.reading.lines import LONGEST_LINE, opened

LONGEST_ENTITY = 4096  # bytes that an entity may stand for
_HEAD = 2**20  # entities are declared within so many bytes of the start


def check_xml(path: Path) -> None:
    sizes: dict[bytes, int] = {}
    with opened(path) as file:
        block = file.read(_HEAD).replace(b"\0", b"")  # which also shows up UTF-16's markup
        for declaration in block.split(b"<!ENTITY")[1:]:
            found = re.match(rb"""[\s%]*+(\S++)\s++("[^"]*+"|'[^']*+'|)""", declaration)
            name, value = found.groups() if found else (b"", b"")
            value = re.sub(rb"&#(0*38|x0*26);", b"&", value)  # a reference in disguise
            size = len(value) + sum(sizes.get(n, 0) for n in re.findall(rb"&([^&;]+);", value))
            sizes[name] = max(size, sizes.get(name, 0))
            if size > LONGEST_ENTITY:
                raise StarflowError(
                    f"{path}: an XML entity is past the limit of {LONGEST_ENTITY:,} bytes"
                )
        untagged = 0
        while more := file.read(_HEAD).replace(b"\0", b""):
            block, untagged = (
                block[-LONGEST_ENTITY:] + more,
                0 if b"<" in more else untagged + _HEAD,
            )
            if b"<!ENTITY" in block:
                raise StarflowError(f"{path}: XML entities must be declared in its first 1 MB")
            if untagged > LONGEST_LINE:
                raise StarflowError(
                    f"{path}: a tag or text is past the limit of {LONGEST_LINE:,} bytes"
                )
