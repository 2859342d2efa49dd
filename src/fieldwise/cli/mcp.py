"""`fieldwise mcp`."""

from fieldwise.cli.flags import Flags, takes
from fieldwise.cli.served import SERVING, Served, TasksArgument


@takes(*SERVING)
def mcp(flags: Flags, tasks: TasksArgument = None) -> None:
    """Offer tasks to an agent as tools, by the Model Context Protocol on standard input and output."""
    served = Served(flags, tasks or [], "mcp")
    from fieldwise.serve.mcp_server import mcp_server, run_on_stdio

    run_on_stdio(mcp_server(served.tasks, served.pipeline, served.service))
