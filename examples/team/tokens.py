"""Signed bearer tokens. `python tokens.py NAME ROLE TENANT` prints one that lasts an hour.

In production your identity provider issues them, and `Verifier` checks them with its public key.
"""

import argparse
import os
import time
from typing import Any

import jwt
from mcp.server.auth.provider import AccessToken

ISSUER = "https://id.example"
AUDIENCE = "team-server"
ROLES = {
    "viewer": "vm:read",
    "operator": "vm:read vm:write",
    "admin": "vm:read vm:write vm:admin",
}


def issue(secret: str, name: str, role: str, tenant: str) -> str:
    claims = {"sub": name, "scope": ROLES[role], "tenant": tenant}
    validity = {"iss": ISSUER, "aud": AUDIENCE, "exp": int(time.time()) + 3600}
    return jwt.encode(claims | validity, secret, "HS256")


class Token(AccessToken):
    claims: dict[str, Any] | None = None  # mcp 1.27 lacks this field


class Verifier:
    def __init__(self, secret: str) -> None:
        self._secret = secret

    async def verify_token(self, token: str) -> Token | None:
        try:
            claims = jwt.decode(
                token,
                self._secret,
                ["HS256"],
                {"require": ["sub", "exp"]},
                audience=AUDIENCE,
                issuer=ISSUER,
            )
        except jwt.InvalidTokenError:
            return None
        # The guard reads caller.scopes and caller.claims from these, and the name from `sub`.
        scopes = claims.get("scope", "").split()
        return Token(token=token, client_id=claims["sub"], scopes=scopes, claims=claims)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a token, signed with $TEAM_SECRET.")
    parser.add_argument("name")
    parser.add_argument("role", choices=ROLES)
    parser.add_argument("tenant")
    print(issue(os.environ["TEAM_SECRET"], **vars(parser.parse_args())))
