"""What a request may be answered with: the code, and the reason of a refusal."""

OK, CREATED = (200, None), (201, None)
BAD, INVALID, MISSING = (400, "BadRequest"), (422, "Invalid"), (404, "NotFound")
FORBIDDEN, CONFLICT, EXISTS = (403, "Forbidden"), (409, "Conflict"), (409, "AlreadyExists")
NOT_ALLOWED, UNSUPPORTED = (405, "MethodNotAllowed"), (415, "UnsupportedMediaType")
UNFIT = (500, None)  # an applied configuration that does not fit its kind


def showing(outcome, facts):
    """An outcome whose body has these values, by dotted path. A number indexes a list."""
    return (*outcome, facts)


def at(body, path):
    for name in path.split("."):
        if isinstance(body, list):
            body = body[int(name)] if int(name) < len(body) else None
        else:
            body = body.get(name) if isinstance(body, dict) else None
    return body
