import pytest

from moh.policy.secret_files import asked_together, has_secret_name, holds_secret

KEY = b"-----BEGIN OPENSSH PRIVATE KEY-----"


@pytest.mark.parametrize(
    "name",
    [".env~", "#.env#", ".env copy", ".env (1)", ".env2", "prod.env.bak", "prod.env~", ".ENV", ".env.dist.local"],
)
def test_a_copy_of_a_dotenv_file_is_one_too(name):
    assert has_secret_name(name) and holds_secret(name, b"A=1")
    assert asked_together("/p/.env", [f"/p/a/{name}"]) == ["/p/.env", f"/p/a/{name}"]


@pytest.mark.parametrize(
    "name", ["id_rsa.bak", "id_rsa.old", "server.key.orig", ".netrc~", ".secrets", "gha-creds-0a1b2c.json"]
)
def test_backups_and_what_ci_leaves_are_secret(name):
    assert has_secret_name(name) and holds_secret(name, KEY)


@pytest.mark.parametrize("name", [".env.example.bak", ".environment", "notes.bak", "id_rsa.pub", "~", ".env.d.ts~"])
def test_others_are_not(name):
    assert not has_secret_name(name)
