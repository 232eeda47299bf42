"""Addresses that are safe to show and store."""

from urllib.parse import urlsplit


def without_password(uri: str) -> str:
    credentials = urlsplit(uri).netloc.rpartition("@")[0]
    return uri.replace(f"{credentials}@", "", 1) if credentials else uri
