"""Finding the credentials in git's configs, and putting them back."""

import random
import subprocess
from base64 import b64encode

import pytest

from moh.policy import gitconfig
from moh.policy.gitsecrets import Masking
from moh.policy.secrets import PLACEHOLDER

TOKEN = "s3cr3tT0ken9876"
BASIC = b64encode(f"x-access-token:{TOKEN}".encode()).decode()
# Each with the address that the credential is for.
SECRET = {
    f'[remote "o"]\n\turl = https://me:{TOKEN}@a.test/r\n': "https://a.test",
    f'[remote "o"]\r\n\tpushurl = "https://{TOKEN}@a.test:8443/r" ; note\r\n': "https://a.test:8443",
    f'[submodule "s"] url=https://{TOKEN}:x-oauth-basic@a.test/r': "https://a.test",
    f"[lfs]\nurl = http://me:{TOKEN[:5]}\\\n{TOKEN[5:]}@a.test/r\n": "http://a.test",
    f'[url "https://oauth2:{TOKEN}@a.test/"]\ninsteadOf = a:\n': "https://a.test",
    f'[lfs "https://me:{TOKEN}@a.test/r"]\naccess = basic\n': "https://a.test",
    f'[http "https://a.test/"]\nextraheader = AUTHORIZATION: basic {BASIC}\n': "https://a.test/",
    f"[http]\nextraHeader = Authorization: Bearer {TOKEN}\n": "",
    f"[http]\nextraHeader = PRIVATE-TOKEN: {TOKEN}\n": "",
    f"[http]\nproxy = me:{TOKEN}@proxy.test:3128\n": None,
    f"[http]\nproxy = http://me:{TOKEN}@proxy.test\n": None,
    f"[sendemail]\nsmtpPass = {TOKEN}\n": None,
    f"[github]\noauth-token = {TOKEN}\n": None,
    f'[credential]\nhelper = "!f() {{ echo password={TOKEN}; }}; f"\n': None,
    f"[credential]\nhelper = !printf 'password=%s' {TOKEN}\n": None,
    f"[alias]\npr = !curl -H 'Authorization: token {TOKEN}' a.test\n": None,
    f"[alias]\npr = !GH_TOKEN={TOKEN} gh pr list\n": None,
    f"[alias]\nup = push https://me:{TOKEN}@a.test/r\n": None,
    f"[alias]\nup = !tool {TOKEN}{TOKEN}\n": None,
    f"[alias]\nup = !tool {TOKEN}0\n": None,
    f"[alias]\nup = !tool PreferredAuthentications{TOKEN}\n": None,
    f'[remote "o"]\nurl = ssh://me:{TOKEN}@a.test/r\n': None,
    f'[remote "o"]\n# url = https://me:{TOKEN}@a.test/r\n': None,
    f"[http]\n; extraheader = AUTHORIZATION: basic {BASIC}\n": None,
    f'[remote "o"]\nurl = https://a.test/r?private_token={TOKEN}\n': None,
}
PLAIN = """[remote "o"]\n\turl = https://alice@a.test/r\n\turl = ssh://git@a.test/r\n\turl = git@a.test:r
[user]\n\temail = a@b.test\n\tsigningkey = 0123456789ABCDEF0123456789ABCDEF01234567\n# Ask me for the password.
[credential]\n\thelper = !/usr/bin/gh auth git-credential\n\thelper = cache --timeout=60
\thelper = "!f() { echo password=$TOKEN; }; f"\n[http]\n\textraheader = X-Trace: 1\n\temptyAuth
[color "status"]\n\theader = blue\n[http]\n\tsslKey = ~/me.key\n\tproactiveAuth = basic
[alias]\n\tlg = log --pretty=format:%h -u\n\tup = push -u origin HEAD:main\n[branch "token"]\n\tremote = o
"""


@pytest.mark.parametrize(("text", "address"), SECRET.items())
def test_a_credential_is_taken_out_and_put_back(text, address):
    masked = (masking := Masking("/config")).text(text)
    assert TOKEN[5:] not in masked
    assert BASIC not in masked
    assert [each.address for each in masking.found] == [address]
    assert address is None or masking.found[0].value == TOKEN
    assert TOKEN not in masking.found[0].name
    assert Masking("/config").text(masked) == masked
    assert Masking("/config").restored(text, f"{masked}\n[a]\nb = c\n") == f"{text}\n[a]\nb = c\n"


def test_what_is_no_credential_stays():
    assert Masking("/config").text(PLAIN) == PLAIN


@pytest.mark.parametrize(
    "text",
    [
        "[core]\nsshCommand = ssh -o PreferredAuthentications=publickey -oPubkeyAcceptedAlgorithms=+ssh-rsa\n",
        "[core]\nsshCommand = ssh -o 'NoHostAuthenticationForLocalhost yes'\n",
        "[alias]\nst = -c advice.statusAheadBehindWarning=false status\n",
        '[remote "o"]\nurl = ssh://alexandermueller2@a.test:29418/r\n',
        '[url "git+ssh://APKAEIBAERJR2EXAMPLE@a.test/"]\ninsteadOf = a:\n',
    ],
)
def test_a_long_option_and_the_name_of_an_ssh_account_stay(text):
    assert Masking("/config").text(text) == text


def test_a_placeholder_that_moved_gets_no_value():
    old = f'[remote "o"]\nurl = https://me:{TOKEN}@a.test/r\n'
    masked = Masking("/config").text(old)
    address = gitconfig.settings(masked)[0][1]
    for new in (masked.replace("a.test", "b.test"), f"[user]\nname = {address}\n", f"# {address}\n"):
        assert Masking("/config").restored(old, new) == new
    assert Masking("/config").restored(old, masked + masked.replace('"o"', '"p"')).count(TOKEN) == 1
    assert Masking("/config").restored(old, masked.replace('"o"', '"p"')) == old.replace('"o"', '"p"')


def test_two_values_of_one_setting_get_two_placeholders():
    text = '[remote "o"]\nurl = https://me:one@a.test/r\nurl = https://me:two@a.test/s\n'
    assert len(set(PLACEHOLDER.findall(Masking("/config").text(text)))) == 2


def test_git_reads_what_is_written():
    chance = random.Random(1)
    found = [("a.B c.d", "".join(chance.choices('a \t\n"\\#;=[é', k=chance.randrange(8)))) for _ in range(300)]
    text = gitconfig.text_of(found)
    listed = subprocess.run(["git", "config", "-zlf", "-"], input=text, capture_output=True, text=True, check=True)
    assert [tuple(each.split("\n", 1)) for each in listed.stdout.split("\0")[:-1]] == gitconfig.settings(text) == found
