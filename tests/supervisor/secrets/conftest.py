from tests.netns import net  # noqa: F401
