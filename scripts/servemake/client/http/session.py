"""Makes the HTTP session for requests other than the load. It connects as the load does."""

import requests

from servemake.client.http.target import trusted_authorities


def direct_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy for the internet does not reach a node
    session.verify = trusted_authorities()
    return session
