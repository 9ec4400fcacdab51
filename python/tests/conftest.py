"""The real server, which `go test ./internal/test/pythontest` starts before it runs these tests."""

import contextlib
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import pytest

from jit_issuer import Call, Client, Key, Lease, Secret, Session, Signer, Turn


class Site:
    def __init__(self, folder: Path) -> None:
        urls = json.loads((folder / "urls.json").read_text())
        self.folder, self.url = folder, urls["issuer"]
        self._key, self.http = Key.load(folder / "key.pem"), httpx.Client(trust_env=False)
        self.stranger = urls["stranger"]  # It speaks TLS, and is no issuer.
        self.bystander = urls["bystander"]  # Its /count says how many other requests it has had.
        self.approvals: list[Call] = []

    def agent(self, name: str = "mailbot") -> Secret:
        return Signer(self._key, "https://bots.example.com", "issuer").token(name)

    def identities(self, group: str = "support", name: str = "alice") -> dict[str, Any]:
        person = Signer(self._key, "https://people.example.com", "issuer").token(name, groups=[group])
        return {"principal_token": person, "agent_token": self.agent()}

    def connect_url(self, name: str) -> str:
        return f"{self.url}/console/accounts/tracker?for=people%3A{name}"

    def introspect(self, token: str) -> dict[str, Any]:
        auth = ("mail", (self.folder / "mail-secret").read_text().strip())
        return self.http.post(self.url + "/oauth/introspect", data={"token": token}, auth=auth).json()

    def active(self, lease: Lease) -> bool:
        return self.introspect(lease.token.reveal())["active"]

    def read(self, thread: str, token: str) -> str:
        """Act as the mail service."""
        assert self.introspect(token)["authorization_details"][0]["args"] == {"thread": thread}
        return f"Thread {thread} says hello."

    def decide(self, call: Call, approval: str) -> None:
        """Act as a person who agrees to forward any thread but 13."""
        self.approvals.append(call)
        admin = Signer(self._key, "https://desk.example.com", "issuer").token("carol")
        self.http.post(
            f"{self.url}/v1/admin/approvals/{approval}",
            json={"decision": "deny" if call.args["thread"] == "13" else "approve"},
            headers={"Authorization": "Bearer " + admin.reveal()},
        ).raise_for_status()

    def check_manual(self, heading: str, **names: object) -> None:
        """Run the first example under a heading of docs/reference/python.md, and compare what it prints."""
        section = (self.folder / "python.md").read_text().split(f"# {heading}\n")[1]
        code, output = re.findall(r"```python\n(.*?)```\s*```text\n(.*?)```", section, re.DOTALL)[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, {"mail": self, "identities": self.identities(), **names})  # noqa: S102
        assert printed.getvalue() == output


@pytest.fixture
def site() -> Site:
    if "ISSUER_TEST_SITE" not in os.environ:
        pytest.fail("these tests need a server; run: go test ./internal/test/pythontest")
    return Site(Path(os.environ["ISSUER_TEST_SITE"]))


@pytest.fixture
def client(site: Site) -> Iterator[Client]:
    with Client(site.url, on_approval=site.decide) as client:
        yield client


@pytest.fixture
def session(site: Site, client: Client) -> Iterator[Session]:
    with client.session(**site.identities(), task="a test") as session:
        yield session


@pytest.fixture
def turn(session: Session) -> Turn:
    """A turn that allows all but contacts.read."""
    return session.turn(intent=[{"type": name} for name in ("thread.read", "thread.forward", "orders.read")]).open()
