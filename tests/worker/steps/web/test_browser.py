import base64
import io
import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image

from tests.netns import PRIVATE, PUBLIC, PUBLIC_2
from tests.support import eventually
from tests.worker.steps.web.conversation import Conversation, redirect

pytestmark = pytest.mark.usefixtures("chromium")

# Acts on APP are asked about, and on FREE a rule allows them.
APP, FREE, OTHER = "http://app.test", "http://free.test", "http://other.test"
FORM = """<form action=/sent><label>Name <input name=name></label><button>Send</button>
    <select name=size aria-label=Size><option>Small<option value=l>Large</select></form>"""
BUTTON = (
    """<button style='width: 300px; height: 150px' onclick="fetch('/clicked'); this.innerText = 'Done'">Pay</button>"""
)
FILE = 200, {"Content-Type": "application/octet-stream", "Content-Disposition": "attachment"}, bytes(range(256))


@pytest.fixture(scope="module")
def sites(shared_net):
    shared_net.names |= {"free.test": [PUBLIC], "always.test": [PUBLIC], "sub.always.test": [PUBLIC]}
    return shared_net.web(PUBLIC, name="app.test"), shared_net.web(PUBLIC_2, name="other.test")


@pytest.fixture
def site(sites):
    for each in sites:
        each.requests.clear()
        each.pages = {"/form": FORM, "/button": BUTTON, "/sent": "<h1>Thanks</h1>", "/file": FILE, "/favicon.ico": ""}
    return sites[0]


@pytest.fixture
def other(sites, site):
    return sites[1]


@pytest.fixture(scope="module")
def moh(sites, shared_place):
    flags = [f"--allow=browser:{FREE}/**", f"--allow=read:{shared_place.outside}/open/**", "--deny=read:.env"]
    flags += [f"--deny=browser:{OTHER}/barred/**", f"--deny=fetch:{OTHER}/unread/**"]
    flags += [f"--deny=browser:screenshot {OTHER}/**", "--deny=write:locked/**", "--allow=write:saved/**"]
    flags += ["--allow=net:wiki.test:80"]
    with Conversation(shared_place, *flags) as conversation:
        yield conversation


@pytest.fixture
def visit(moh, site):
    def visit(html, origin=FREE):
        site.pages["/"] = f"<!doctype html>{html}"
        return moh.open(f"{origin}/")

    return visit


def test_looking_is_free(moh, visit):
    ref = visit(
        """<h1>Top</h1><p hidden>unseen</p><p style="height: 3000px" id=half></p><h2>Bottom</h2>
        <script>console.warn('careful'); half.innerText = 'a\\ud800'; null.x</script>""",
        APP,
    )
    assert moh.do("read").output.split() in ([*f"Page: {APP}/ Top a{half} Bottom".split()] for half in "?\ufffd")
    assert moh.do("read", ref=ref('"Bottom"')).output == f"Page: {APP}/\nBottom"
    console = moh.do("console").output
    assert "warning: careful" in console
    assert "uncaught: TypeError" in console
    assert "Pixels 648 to 1368 of" in moh.do("scroll").output
    moh.do("scroll", ref=ref('"Top"'))
    assert "Pixels 0 to 720" in moh.do("scroll", direction="up").output
    image = moh.do("screenshot").image
    assert (image["mediaType"], base64.b64decode(image["base64"])[:3]) == ("image/jpeg", b"\xff\xd8\xff")
    assert moh.do("navigate", url=f"{APP}/missing").output.endswith("HTTP 404")
    assert moh.do("back").output == f"Page: {APP}/\n[The page had an uncaught error: see console.]"


def test_the_console_names_what_failed_to_load(moh, visit):
    visit("<script src=/absent.js></script>")
    assert f"(Not Found) at {FREE}/absent.js" in moh.do("console").output


def test_an_act_says_that_the_page_threw(moh, visit):
    ref = visit("<button onclick='null.x'>Bad</button><button>Good</button>")
    assert "uncaught error" in moh.do("click", ref=ref('"Bad"')).output
    assert moh.do("click", ref=ref('"Good"')).output == f"Page: {FREE}/"


def test_a_narrow_window_tells_what_its_picture_does_not_show(moh, visit):
    visit("<body style='margin: 0'><p style='width: 700px'>Wide")
    try:
        for told in (moh.do("resize", width=375, height=667).output, moh.do("screenshot").output):
            assert "The page is 700 pixels wide, and overflows the window's 375." in told
            assert "no viewport <meta>" in told
        visit("<meta name=viewport content='width=device-width'><p>Fits")
        assert moh.do("screenshot").output == f"Page: {FREE}/"
        visit("<p>Fits")
    finally:
        wide = moh.do("resize", width=1280, height=720).output
    assert wide.endswith("1280 by 720 pixels.")


def test_each_act_asks_and_names_the_element_and_the_site(moh, site):
    ref = moh.open(f"{APP}/form")
    assert moh.browse("click", "n", ref=ref('"Send"')).status == "refused"
    (question, _) = moh.do("type", ["Ada", "y"], ref=ref('textbox "Name"'), text="Bob\nsite: x").questions
    assert question.action == f"browser:type {APP}/form"
    assert (
        question.detail == f'element: text input "Name", which leads to {APP}/sent\nsite: {APP}\ntext: "Bob\\nsite: x"'
    )
    moh.do("select", "y", ref=ref('"Size"'), text="Large")
    moh.do("press", "y", ref=ref('textbox "Name"'), key="End")
    assert "/sent" not in str(site.paths)
    assert 'text input "Name"' in moh.do("press", "y", key="Enter").questions[0].detail
    assert "Thanks" in moh.do("read").output
    assert "/sent?name=Ada&size=l" in site.paths


def test_always_covers_that_exact_origin(moh, site, shared_net):
    shared_net.web(PUBLIC, 8080, pages=site.pages)
    ref = moh.open("http://always.test/button")
    assert moh.do("click", "a", ref=ref('"Pay"')).questions[0].always == ["browser:http://always.test/**"]
    moh.do("type", ref=moh.open("http://always.test/form")('textbox "Name"'), text="no question")
    for origin in ("http://sub.always.test", "http://always.test:8080"):
        assert moh.browse("click", "n", ref=moh.open(f"{origin}/button")('"Pay"')).status == "refused"


def test_an_act_is_judged_by_its_own_frame(moh, visit, other):
    other.pages["/data"] = """<script>location = 'data:text/html,<button>Opaque</button>'</script>"""
    ref = visit(f"""<iframe src={OTHER}/button></iframe><iframe srcdoc="<button>Own</button>"></iframe>
        <iframe id=blank></iframe><script>blank.contentDocument.body.innerHTML = '<button>Blank</button>'</script>
        <iframe src={OTHER}/data></iframe>""")
    moh.do("click", ref=ref('"Own"'))
    moh.do("click", ref=ref('"Blank"'))
    assert moh.browse("click", ref=ref('"Opaque"')).status == "refused"
    assert "another frame" in moh.browse("click", ref=ref("iframe")).output
    (question,) = moh.browse("click", "n", ref=ref('"Pay"')).questions
    assert question.action == f"browser:click {OTHER}/button"
    assert question.detail.endswith(f"site: {OTHER}, in a frame on {FREE}")
    assert "/clicked" not in other.paths
    moh.do("click", "y", ref=ref('"Pay"'))
    eventually(lambda: "/clicked" in other.paths)
    assert moh.browse("press", "n", key="Enter").questions[0].action == f"browser:press {OTHER}/button"


def test_a_page_cannot_pass_an_act_on_to_another_site(moh, visit, other):
    other.pages["/victim"] = """<body style="margin: 0; height: 100vh" onkeydown="document.body.append('heard')"
        onmousedown="document.body.append('heard')">victim"""
    ref = visit(f"""<input aria-label=Bait onfocus="frame.contentWindow.focus()">
        <input aria-label=Switch onkeydown="frame.contentWindow.focus()">
        <iframe id=frame src={OTHER}/victim></iframe>""")
    assert "another frame" in moh.browse("press", ref=ref('"Bait"'), key="x").output
    moh.do("press", ref=ref('"Switch"'), key="Shift+x")  # Shift moves the focus, and x follows it.
    assert "heard" not in moh.do("snapshot").output
    moh.do("press", "y", key="x")
    assert "heard" in moh.do("snapshot").output


@pytest.mark.parametrize(
    ("change", "second"),
    [
        ("history.pushState(0, '', '/elsewhere')", f"browser:press {APP}/elsewhere"),
        ("document.querySelector('button').innerText = 'Delete all'", f"browser:press {APP}/"),
        (f"location = '{OTHER}/button'", f"browser:press {OTHER}/button"),
    ],
)
def test_a_page_that_moved_on_is_asked_about_again(moh, site, visit, change, second):
    asked = threading.Event()

    def move_on():
        asked.set()
        eventually(lambda: "/moved" in site.paths)
        return "y"

    site.pages["/wait"] = lambda _: asked.wait(30) and ""
    visit(
        f"""{BUTTON}<script>document.querySelector('button').focus();
        fetch('/wait').then(() => {{ {change}; navigator.sendBeacon('/moved') }})</script>""",
        APP,
    )
    result = moh.browse("press", [move_on, "n"], key="Enter")
    assert (result.status, result.questions[1].action) == ("refused", second)
    assert "/clicked" not in site.paths


def test_a_ref_dies_with_its_page(moh, site):
    ref = moh.open(f"{FREE}/button")('"Pay"')
    moh.do("navigate", url=f"{APP}/button")
    assert "Take a new snapshot" in moh.browse("click", ref=ref).output


def test_uploads_obey_the_read_rules(moh, site, visit):
    place = moh.place
    (place.project / "photo.png").write_bytes(FILE[2])
    place.write(".env", "secret")
    (place.project / "link").symlink_to(".env")
    with open(place.project / "huge", "wb") as huge:
        huge.truncate((20 << 20) + 1)
    (place.outside / "open").mkdir()
    for name in ("open/a.txt", "b.txt"):
        (place.outside / name).write_text(name)
    ref = visit("""<input id=picker type=file aria-label=File
        onchange="fetch(`/up?${files[0].name},${files[0].type}`, {method: 'POST', body: files[0]})">
        <button onclick="picker.click()">Attach</button>""")

    def uploads():
        return [(request.path, request.body) for request in site.requests if request.command == "POST"]

    for path in (".env", "link"):
        assert moh.browse("upload", ref=ref('"File"'), path=path).status == "refused"
    assert "over 20 MB" in moh.browse("upload", ref=ref('"File"'), path="huge").output
    assert "No such file" in moh.browse("upload", ref=ref('"File"'), path="missing").output
    for name in ("open/a.txt", "b.txt"):  # A rule allows reading the first.
        (question,) = moh.browse("upload", "n", ref=ref('"File"'), path=f"../outside/{name}").questions
        assert (question.always, question.detail) == ([], f"It is uploaded to {FREE}.")
    moh.do("upload", ref=ref('"File"'), path="photo.png")
    eventually(uploads)
    moh.do("upload", "y", ref=ref('"Attach"'), path="../outside/open/a.txt")
    eventually(lambda: len(uploads()) > 1)
    assert uploads() == [("/up?photo.png,image/png", FILE[2]), ("/up?a.txt,text/plain", b"open/a.txt")]


def test_a_download_is_written_after_a_yes_and_through_the_fence(moh, site, visit):
    project, outside = moh.place.project, moh.place.outside
    link = visit("<a href=/file>Get</a>", APP)('"Get"')
    assert moh.browse("download", "n", ref=link, path="a.bin").status == "refused"
    assert moh.browse("download", "yn", ref=link, path="a.bin").status == "refused"
    assert moh.browse("download", "y", ref=link, path="locked/a.bin").status == "refused"
    assert "/file" not in site.paths
    assert not (project / "a.bin").exists()
    moh.do("download", "y", ref=link, path="saved/a.bin")
    assert moh.do("download", "yy", ref=link, path=str(outside / "a.bin")).questions[1].always == []
    assert (project / "saved/a.bin").read_bytes() == (outside / "a.bin").read_bytes() == FILE[2]


def test_downloads_that_are_made_by_script_too_large_or_denied(moh, site, other, visit):
    site.pages |= {"/huge": (*FILE[:2], bytes((20 << 20) + 1)), "/away": redirect(f"{OTHER}/unread/file")}
    other.pages["/unread/file"] = FILE
    ref = visit("""<a id=made download=x>Made</a><a href=/huge>Huge</a><a download href=/away>Away</a>
        <script>made.href = URL.createObjectURL(new Blob(['a,b']))</script>""")
    moh.do("download", ref=ref('"Made"'), path="saved/made.csv")
    assert (moh.place.project / "saved/made.csv").read_text() == "a,b"
    assert "over 20 MB" in moh.browse("download", ref=ref('"Huge"'), path="saved/no").output
    assert moh.browse("download", ref=ref('"Away"'), path="saved/no").status == "refused"
    assert not (moh.place.project / "saved/no").exists()


def test_a_download_replaces_a_file_only_after_a_question(moh, site, visit):
    mine, asked = moh.place.write("saved/mine.bin", "mine"), moh.place.write("asked.bin", "mine")
    link = visit("<a href=/file>Get</a>")('"Get"')
    assert "was not saved" in moh.browse("download", ref=link, path="saved/mine.bin").output
    assert "in place of the present file" in moh.do("download", "y", ref=link, path="asked.bin").questions[0].detail
    assert (mine.read_text(), asked.read_bytes()) == ("mine", FILE[2])


def test_a_screenshot_with_a_path_is_saved_as_a_write(moh, visit):
    project, mine = moh.place.project, moh.place.write("saved/mine.png", "mine")
    for text in ("One", "Two"):  # The second replaces the model's own.
        visit(f"<h1>{text}</h1>")
        moh.do("screenshot", path="saved/shot.png")
    moh.do("screenshot", "y", path="shot.JPG")
    assert (project / "saved/shot.png").read_bytes().startswith(b"\x89PNG")
    assert (project / "shot.JPG").read_bytes().startswith(b"\xff\xd8")
    assert moh.browse("screenshot", "n", path="no.png").status == "refused"
    assert "must end in" in moh.browse("screenshot", path="saved/no.gif").output
    assert "was not saved" in moh.browse("screenshot", path="saved/mine.png").output
    assert (mine.read_text(), list(project.rglob("no.*"))) == ("mine", [])


def content(path):
    with suppress(OSError):
        return path.is_file() and path.read_bytes()


def test_a_download_that_a_page_starts_is_not_stored(moh, site):
    site.pages["/"] = "<a id=link href=/file download=unasked.bin></a><script>link.click()</script>"
    first = [moh.do("navigate", url=f"{FREE}/")]
    eventually(lambda: "A download was not saved" in (first.pop() if first else moh.do("read")).output)
    assert "Use download" in moh.browse("navigate", url=f"{FREE}/file").output
    scratch = Path(f"/proc/{moh.chromiums()[0].pid}/root/tmp")
    assert list(scratch.glob("playwright*"))
    assert not [path for root in (scratch, moh.place.root) for path in root.rglob("unasked*")]
    eventually(lambda: FILE[2] not in map(content, scratch.rglob("*")))


def test_only_web_addresses_are_opened(moh, visit):
    for url in ("file:///etc/passwd", "chrome://version", "view-source:http://app.test/", "javascript:1", "data:,x"):
        assert moh.browse("navigate", url=url).status == "refused"
    ref = visit("<a href=file:///etc/passwd>File</a><a href=chrome://version>Inner</a><iframe src=file:///etc/passwd>")
    for name in ('"File"', '"Inner"'):
        moh.do("click", ref=ref(name))
        assert "root:" not in (tree := moh.do("snapshot").output)
        assert "Chromium" not in tree


@pytest.mark.parametrize("folder", ["barred", "unread"])
def test_a_denied_page_is_not_loaded_whoever_asks(moh, site, other, visit, folder):
    url = f"{OTHER}/{folder}/x"
    site.pages["/hop"] = redirect(url)
    assert moh.browse("navigate", url=url).status == "refused"
    assert moh.browse("navigate", url=f"{FREE}/hop").status == "refused"
    ref = visit(f"""<a href={url}?link>Link</a><a target=_blank href={url}?tab>Tab</a><iframe src={url}?frame></iframe>
        <button onclick="location = '{url}?script'">Script</button>""")
    for name in ('"Link"', '"Script"', '"Tab"'):
        moh.do("click", ref=ref(name))
    for way in ("frame", "link", "script", "tab"):
        eventually(lambda way=way: moh.do("read") and any(f"{url}?{way}" in each for each in moh.logged("denied")))
    assert other.paths == []


def test_a_look_is_judged_by_all_that_it_would_show(moh, other, visit):
    visit(f"<iframe src={OTHER}/button></iframe>")
    result = moh.browse("screenshot")
    assert (result.status, getattr(result, "image", None)) == ("refused", None)
    other.pages["/app"] = "secret<script>history.pushState(0, '', '/unread/page')</script>"
    moh.do("navigate", url=f"{OTHER}/app")
    assert moh.browse("read").status == "refused"


def test_nothing_in_a_page_reaches_a_private_address(moh, site, shared_net, visit):
    """Chromium stops some of these itself on a public page. On a private one, each gets as far as moh's refusal."""
    shared_net.names["inside.test"] = [PRIVATE]
    shared_net.web(PRIVATE, name="wiki.test", pages=site.pages)
    ways = [
        "new Image().src = THERE",
        "document.head.append(Object.assign(document.createElement('script'), {src: THERE}))",
        "document.body.append(Object.assign(document.createElement('iframe'), {src: THERE}))",
        "fetch(THERE, {mode: 'no-cors'})",
        "navigator.sendBeacon(THERE)",
        "new WebSocket(THERE.replace('http', 'ws'))",
        "new Worker(window.URL.createObjectURL(new Blob(['fetch(`' + THERE + '`)'])))",
        "window.open(THERE)",
    ]
    hosts = [shared_net.web(PRIVATE, 9000 + number) for number in range(len(ways))]
    script = ";".join(
        way.replace("THERE", f"'http://inside.test:{host.port}/'") for way, host in zip(ways, hosts, strict=True)
    )
    for origin in (FREE, "http://wiki.test"):
        moh.do("click", "y" * (origin != FREE), ref=visit(f'<button onclick="{script}">Go</button>', origin)('"Go"'))
        eventually(lambda: moh.do("console").output.startswith("Page: chrome-error:"))
        moh.do("back")
    expected = {f"net:inside.test:{host.port}" for host in hosts}
    eventually(lambda: moh.do("console") and expected <= set(moh.logged("denied")))
    result = moh.browse("navigate", url="http://inside.test:9000/")
    assert result.status == "refused"
    assert "the rule `net:inside.test:9000` opts in" in result.output
    assert [host.connections for host in hosts] == [0] * len(ways)


def test_a_frame_with_no_document_does_not_hold_up_a_snapshot(moh, visit):
    visit("<p style='height: 9000px'>Top</p><iframe loading=lazy src=/form></iframe>")
    assert "Top" in moh.do("snapshot", seconds=8).output


def test_pop_ups_and_dialogs(moh, site):
    site.pages["/"] = """<a target=_blank href=/sent>More</a><script>document.write(confirm('On load?'))</script>
        <button onclick="this.innerText = confirm('Sure?')">Delete</button>"""
    assert "confirm dialog was dismissed: On load?" in moh.do("navigate", url=f"{FREE}/").output
    ref = moh.open(f"{FREE}/")
    assert "confirm dialog was accepted: Sure?" in moh.do("click", ref=ref('"Delete"')).output
    moh.do("click", ref=ref('"More"'))
    eventually(lambda: "Thanks" in moh.do("read").output)
    assert moh.do("back").output == f"Page: {FREE}/"
    assert moh.do("read").output.endswith("false true")


def test_a_wrong_act_says_why_and_keeps_the_page(moh, visit):
    ref = visit("<h1>Heading</h1>")
    assert "not an <input>" in moh.browse("type", ref=ref("heading"), text="x").output
    assert "Unknown key" in moh.browse("press", key="Nonsense").output
    assert "Take a new snapshot" in moh.browse("read", ref="e999").output
    assert "type needs ref and text" in moh.browse("type").output
    assert moh.do("read").output.endswith("Heading")


def test_the_browser_has_no_view_of_the_project_and_calls_nobody(moh, visit, shared_net):
    visit(FORM)
    root = f"/proc/{moh.chromiums()[0].pid}/root"
    assert os.path.exists(f"{root}/etc/passwd")
    assert not os.path.exists(f"{root}{moh.place.project}")
    assert {name for name in shared_net.lookups if not name.endswith(".test")} == set()


def test_a_hung_or_crashed_page_costs_one_step(moh, visit):
    ref = visit("<button onclick='for (;;);'>Hang</button>")
    before = moh.chromiums()
    assert moh.browse("click", ref=ref('"Hang"'), seconds=1).status == "timeout"
    assert not any(process.is_running() for process in before)
    visit("<h1>Back again</h1>")
    for process in moh.chromiums():
        with suppress(psutil.NoSuchProcess):
            if "--type=renderer" in " ".join(process.cmdline()):
                process.kill()
    assert "crashed" in moh.browse("snapshot").output
    assert moh.do("read").output == "Page: about:blank"


def test_navigating_gives_the_title_and_the_status(moh, site):
    site.pages["/"] = "<title>My\n shop</title>"
    assert moh.do("navigate", url=f"{APP}/").output == f"Page: {APP}/\nTitle: My shop\nHTTP 200"
    site.pages["/"] = "<title>Loading</title><script>onload = () => { document.title = 'Ready' }</script>"
    assert moh.do("navigate", url=f"{APP}/").output == f"Page: {APP}/\nTitle: Ready\nHTTP 200"
    site.pages["/"] = "<p>No title"
    assert moh.do("navigate", url=f"{APP}/").output == f"Page: {APP}/\nHTTP 200"


def test_resizing_is_free_and_a_large_screenshot_is_scaled(moh, visit):
    visit("<style>@media (min-width: 400px) { p { display: none } }</style><p>phone", APP)
    moh.do("resize", width=375, height=667)
    assert "phone" in moh.do("read").output
    moh.do("resize", width=3000, height=300)
    shot = moh.do("screenshot")
    moh.do("resize", width=1280, height=720)
    assert "3000 by 300 pixels, shown at 2000 by 200" in shot.output
    assert Image.open(io.BytesIO(base64.b64decode(shot.image["base64"]))).size == (2000, 200)


def test_a_script_gives_its_value_once_and_bounded(moh, visit):
    ref = visit("""<meta http-equiv=Content-Security-Policy content="script-src 'none'"><h1>Top</h1>""")
    values = {
        "innerWidth;": "1280",
        "{a: [1, NaN]} // note": '{"a":[1,"NaN"]}',
        "const a = 2; window.runs = (window.runs ?? 0) + 1; a * runs": "2",
        "const a = await Promise.resolve(3); return a * runs": "3",
        "async () => document.querySelectorAll('h1')": '["<h1>Top</h1>"]',
        "void 0": "undefined",
        "'x'.repeat(1e8)": "x" * 20_000 + "\n[The result is cut at 20,000 characters.]",
    }
    for script, value in values.items():
        assert moh.do("evaluate", script=script).output == f"Page: {FREE}/\n{value}"
    assert moh.do("evaluate", script="element.innerText", ref=ref('"Top"')).output.endswith("\nTop")
    assert "the script failed: TypeError" in moh.browse("evaluate", script="null.x").output
    assert "the script failed: SyntaxError" in moh.browse("evaluate", script="1 +").output


def test_a_script_is_an_act_in_its_own_frame(moh, visit, site, other):
    ref = visit(f"<iframe src={APP}/button></iframe><iframe src={OTHER}/form></iframe>")
    edited = moh.do("evaluate", ["location.host", "y"], script="1\nsite: x", ref=ref('"Pay"'))
    assert edited.questions[0].action == f"browser:evaluate {APP}/button"
    assert edited.questions[0].detail.endswith(f"site: {APP}, in a frame on {FREE}\nscript:\n| 1\n| site: x")
    assert "\napp.test\n" in edited.output
    assert "SecurityError" in moh.browse("evaluate", script="frames[0].document.title").output
    assert "can reach every page" in moh.browse("evaluate", script="1", ref=ref('"Send"')).output
    leaving = moh.do("evaluate", script=f"location = '{OTHER}/barred/a'").output
    eventually(lambda: "was not loaded" in leaving + moh.do("console").output)
    assert "/barred/a" not in other.paths
