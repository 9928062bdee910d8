"""FastMCP runs an app's tool under a second name too, which it does not list and no rule spells."""

import re

from .._refusal import unavailable
from .request import Request

SECOND_NAME = re.compile(r"__[0-9a-f]{12}_.", re.S)


async def refuse_second_name(request: Request) -> Request:
    """For a guard outside the server, which cannot tell what such a name stands for."""
    name, route = request.tool, request.route
    if not (isinstance(name, str) and SECOND_NAME.match(name)):
        return request
    is_listed = await route.connection.schema(name) is not None
    return request if is_listed else request.refused(unavailable("second name"))
