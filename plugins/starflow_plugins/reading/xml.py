"""The limits on an XML file. Parsers expand entities, and gather a tag, without any."""

import io
import re

from starflow import StarflowError
from starflow_plugins.reading.files import File
from starflow_plugins.reading.lines import LONGEST_LINE

LONGEST_ENTITY = 4096  # bytes that an entity may stand for
_HEAD = 2**20  # entities are declared within so many bytes of the start


def read_xml(file: File) -> io.BytesIO:
    """The file's bytes, once they are found to be within the limits."""
    sizes: dict[bytes, int] = {}
    content = io.BytesIO()

    def markup() -> bytes:
        content.write(piece := file.read(_HEAD))
        return piece.replace(b"\0", b"")  # which also shows up UTF-16's

    block = markup()
    for declaration in block.split(b"<!ENTITY")[1:]:
        found = re.match(rb"""[\s%]*+(\S++)\s++("[^"]*+"|'[^']*+'|)""", declaration)
        name, value = found.groups() if found else (b"", b"")
        value = re.sub(rb"&#(0*38|x0*26);", b"&", value)  # a reference in disguise
        size = len(value) + sum(sizes.get(n, 0) for n in re.findall(rb"&([^&;]+);", value))
        sizes[name] = max(size, sizes.get(name, 0))
        if size > LONGEST_ENTITY:
            raise StarflowError(
                f"{file.source}: an XML entity is past the limit of {LONGEST_ENTITY:,} bytes"
            )
    untagged = 0
    while more := markup():
        block = block[-LONGEST_ENTITY:] + more
        untagged = 0 if b"<" in more else untagged + _HEAD
        if b"<!ENTITY" in block:
            raise StarflowError(f"{file.source}: XML entities must be declared in its first 1 MB")
        if untagged > LONGEST_LINE:
            raise StarflowError(
                f"{file.source}: a tag or text is past the limit of {LONGEST_LINE:,} bytes"
            )
    content.seek(0)
    return content
