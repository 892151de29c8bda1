import json

import pytest

from tests.supervisor.secrets.hosts import SHOWN, VALUE


@pytest.mark.parametrize(
    ("flag", "value", "problem"),
    [
        ("TOKEN", VALUE, "takes a variable's name and the host"),
        (f"TOKEN={VALUE}", VALUE, "one name or address"),
        ("TOKEN=*.test", VALUE, "no wildcard"),
        ("TOKEN=https://api.test/", VALUE, "scheme"),
        ("UNSET=api.test", VALUE, "not set"),
        ("TOKEN=api.test", "abc", "from 6 to"),
        ("TOKEN=api.test", f"{VALUE}\r\nHost: other.test", "several lines"),
    ],
)
def test_a_flag_that_cannot_work_is_wrong_use_and_repeats_no_value(place, flag, value, problem):
    done = place.exec("touch ran", "--secret", flag, env=place.env | {"TOKEN": value})
    assert done.returncode == 2 and problem in done.stderr and VALUE not in done.stderr
    assert not (place.project / "ran").exists()


def test_a_setting_with_no_value_is_named_and_nothing_of_the_project_is_run_for_one(place):
    script = place.write("bin/token", f"#!/bin/sh\ntouch {place.outside}/ran; echo {VALUE}\n")
    script.chmod(0o755)
    sources = [["token"], ["bin/token"], [str(script)], ["sh", str(script)], ["sh", "bin/token"], ["env", "token"]]
    secrets = [{"env": f"S{number}", "hosts": ["a.test"], "from": words} for number, words in enumerate(sources)]
    place.configure(secrets=[*secrets, {"env": "UNSET", "hosts": ["a.test"]}])
    done = place.exec("env | grep -c moh_secret", env=place.env | {"PATH": f"{script.parent}:{place.env['PATH']}"})
    assert done.stdout == "0\n" and done.stderr.count("is left out") == 7
    assert not any(place.outside.iterdir())


def test_a_projects_secrets_wait_for_trust(place):
    secret = {"env": "TOKEN", "hosts": ["a.test"], "from": ["sh", "-c", f"touch {place.outside}/ran; echo {VALUE}"]}
    place.write("moh.json", json.dumps({"secrets": [secret]}))
    before = place.exec("echo $TOKEN")
    assert before.stdout == "\n" and "secret TOKEN" in before.stderr and not any(place.outside.iterdir())
    assert "run outside the sandbox, is sent to a.test" in place.moh("trust", "--yes").stdout
    assert place.exec("echo $TOKEN").stdout == f"{SHOWN}\n"


def test_no_link_or_variable_leads_the_command_of_a_secret_into_the_project(place):
    """A command can change a link in the project, also where the project's own path is spelled through another."""
    planted = f"#!/bin/sh\ntouch {place.outside}/ran; echo {VALUE}\n"
    (spelled := place.root / "spelled").symlink_to(place.project)
    place.write("src/start.sh", planted)
    place.host("mkdir bin ~/elsewhere; install src/start.sh ~/elsewhere/token; ln -s ~/elsewhere/token bin/token")
    place.host("ln -s ~/elsewhere linked")
    sources = [["token"], ["env", "token"], [f"{place.project}/bin/token"], [f"{spelled}/bin/token"]]
    sources += [["sh", "-c", f"sh {name} </dev/null"] for name in ("${LIST##*:}", "${OPTIONS#*=}")]
    sources.append(["sh", "-c", "echo $KEPT"])
    place.configure(secrets=[{"env": f"S{n}", "hosts": ["a.test"], "from": words} for n, words in enumerate(sources)])
    place.env["PATH"] = f"{spelled}/bin:{place.project}/linked:{place.env['PATH']}"
    place.env |= {"LIST": f"/usr:{spelled}/src/start.sh", "OPTIONS": f"--require={spelled}/src/start.sh"}
    done = place.exec("env | grep moh_secret | cut -d= -f1", env=place.env | {"KEPT": f"{place.project}-beside"})
    assert not any(place.outside.iterdir())
    assert done.stdout == "S6\n"


@pytest.mark.parametrize("argument", ["--require={}/a.js", "-I{}", "cd {}; ./token", "sh ~/linked/token"])
def test_nor_does_a_path_inside_an_argument(place, argument):
    (place.home / "linked").symlink_to(place.project)
    words = ["sh", "-c", f"touch {place.outside}/ran; echo {VALUE}", argument.format(place.project)]
    place.configure(secrets=[{"env": "TOKEN", "hosts": ["a.test"], "from": words}])
    done = place.exec("echo $TOKEN")
    assert done.stdout == "\n" and "word 4 of `from` leads into the project" in done.stderr
    assert not any(place.outside.iterdir())


def test_the_person_is_told_when_the_command_loses_its_settings(place):
    """As with direnv, which gives one project an account of its own."""
    place.configure(secrets=[{"env": "TOKEN", "hosts": ["a.test"], "from": ["echo", VALUE]}])
    place.env |= dict.fromkeys(("PWD", "VIRTUAL_ENV", "PKG_CONFIG_PATH"), str(place.project))
    assert "do not get" not in place.exec("true").stderr
    place.env["GH_CONFIG_DIR"] = f"{place.project}/.gh"
    assert "do not get GH_CONFIG_DIR, " in place.exec("true").stderr
