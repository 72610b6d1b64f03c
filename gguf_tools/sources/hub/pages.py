"""From the address of a model's page on the hub to its id. The address itself is never fetched."""

import huggingface_hub as hub

from gguf_tools.errors import SourceError


def id_of_page(url: str) -> str:
    try:
        page = hub.parse_hf_uri(url, hub.constants.ENDPOINT)
    except ValueError:
        page = None
    if page is None or page.type != "model":
        raise SourceError(
            f"{url}: is not a model's page on the hub. Give one such as {hub.constants.ENDPOINT}/org/model; "
            "for another hub, set HF_ENDPOINT."
        )
    name = f"{page.id}@{page.revision}" if page.revision else page.id
    if page.path_in_repo:
        raise SourceError(
            f"{url}: is a file or a folder inside a model. Download it and give its path, or give {name} for the "
            "model at the top."
        )
    return name
