#!/usr/bin/env python3
"""Converts a hub's model and uploads it meanwhile, with an HTTP PUT. Neither source nor output touches the disk.

usage: hub_worker.py ORG/MODEL UPLOAD_URL
"""

import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

from huggingface_hub import model_info

import gguf_tools


def convert_and_upload(repo: str, url: str) -> gguf_tools.Report:
    source = f"{repo}@{model_info(repo, revision='main').sha}"  # so that both calls see one commit
    size = gguf_tools.plan(source, stream=True).size

    address = urlsplit(url)
    with closing((HTTPSConnection if address.scheme == "https" else HTTPConnection)(address.netloc)) as upload:
        upload.putrequest("PUT", address._replace(scheme="", netloc="").geturl())
        upload.putheader("Content-Length", str(size))  # a conversion that fails sends less, so the server discards it
        upload.endheaders()
        report = gguf_tools.convert(source, SimpleNamespace(write=upload.send), stream=True)
        if (status := upload.getresponse().status) >= 300:
            raise gguf_tools.OutputError(f"The upload was refused with HTTP {status}.")
    return report


if __name__ == "__main__":
    try:
        print(convert_and_upload(*sys.argv[1:]).to_json())
    except gguf_tools.ConversionError as error:
        sys.exit(f"error: {error}")
