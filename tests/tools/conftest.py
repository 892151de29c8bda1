from tests.netns import net  # noqa: F401
from tests.worker.confine.test_databases import as_user  # noqa: F401
