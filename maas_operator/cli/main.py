"""The `maas-operator` executable."""

from maas_operator.cli import api, extproc, plugin, run, sandbox
from maas_operator.cli.flags import ServiceCommand
from maas_operator.cli.help import Command, application

app = application("Models-as-a-Service on Kubernetes.")
plugin.register(app)
app.command("run", cls=ServiceCommand)(run.command)
app.command("extproc", cls=ServiceCommand)(extproc.command)
app.command("api", cls=ServiceCommand)(api.command)
app.command("sandbox", cls=Command)(sandbox.command)


def main() -> None:
    app()
