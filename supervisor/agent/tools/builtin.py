"""The tools that every conversation starts with, in the order that the model is told of them."""

from moh.supervisor.agent.tools.browser import BrowserTool
from moh.supervisor.agent.tools.fetch import FetchTool
from moh.supervisor.agent.tools.files import Edit, GlobTool, Grep, Read, Write
from moh.supervisor.agent.tools.plan import PlanTool
from moh.supervisor.agent.tools.shell import Bash, JobTool
from moh.supervisor.agent.tools.task import Task
from moh.supervisor.agent.tools.todo import Todo

BUILT_IN = (Bash, Read, Write, Edit, GlobTool, Grep, JobTool, FetchTool, BrowserTool, Todo, Task, PlanTool)
