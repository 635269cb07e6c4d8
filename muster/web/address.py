"""Where the live page is."""

import hmac

PATH = "/ui"


def page_address(url: str, token: str) -> str:
    return f"{url}{PATH}?token={viewing_token(token)}"


def viewing_token(token: str) -> str:
    """Addresses end up in terminals and in browsers' histories, so this one must not be able to write."""
    return hmac.new(token.encode(), b"live page", "sha256").hexdigest()[:32]
