"""What is left of a variable for a program that runs outside the sandbox."""

import pytest

from moh.supervisor.sandbox.ways import without_project


@pytest.mark.parametrize(
    ("value", "left"),
    [
        ("/usr/bin:@/bin:/bin", "/usr/bin:/bin"),
        ("@/lib:", None),
        ("-I@/lib", None),
        ("-w -r@/start.rb", None),
        ("-Xmx1g -javaagent:@/agent.jar", None),
        ("--import file://@/a.mjs", None),
        ("//usr/bin:/@/bin", "//usr/bin"),
        ("unix://@/docker.sock", None),
        ("/opt/node-a@/bin", "/opt/node-a@/bin"),
        ("https://a.test:8443@", "https://a.test:8443@"),
        ("", ""),
    ],
)
def test_a_list_of_paths_loses_entries_and_any_other_value_stays_or_goes_whole(scratch, value, left):
    project = f"{scratch}/project"
    env = without_project({"NAME": value.replace("@", project)}, project)
    assert env.get("NAME") == (left and left.replace("@", project))
