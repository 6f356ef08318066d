"""`python -m perf_dagster.testing`: the simulated provider as a process of its own."""

import gc
import json
import signal
import sys
from threading import Event
from typing import Any

import click
from msgspec import inspect

from perf_dagster.records import BatchError
from perf_dagster.testing.provider import SimulatedProvider
from perf_dagster.testing.settings import Settings

WANTED_OPEN_FILES = 65_536
_DEFAULTS = {"record": False}  # nobody could read the calls
_PLAIN_TYPES = {inspect.FloatType: float, inspect.IntType: int, inspect.StrType: str}


def _option(field: inspect.Field) -> click.Option | None:
    kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
    flag = field.name.replace("_", "-")
    common: dict[str, Any] = {"default": _DEFAULTS.get(field.name, field.default), "show_default": True}
    match kind:
        case inspect.BoolType():
            return click.Option([f"--{flag}/--no-{flag}"], **common)
        case inspect.LiteralType(values):
            return click.Option([f"--{flag}"], type=click.Choice(values), **common)
        case inspect.FrozenSetType():
            return click.Option(
                [f"--{flag}"], metavar="A,B", callback=lambda _, __, names: names and names.split(",")
            )
        case inspect.DictType():
            return click.Option([f"--{flag}"], metavar="JSON", type=json.loads, default="{}")
        case inspect.CustomType():  # a function, which no command line can give
            return None
    return click.Option([f"--{flag}"], type=_PLAIN_TYPES[type(kind)], **common)


def _options() -> list[click.Parameter]:
    settings = inspect.type_info(Settings)
    assert isinstance(settings, inspect.StructType)
    return [option for option in map(_option, settings.fields) if option is not None]


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, WANTED_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@click.command(params=_options())
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="0 takes any free port.")
def main(**settings: Any) -> None:
    """Serve a simulated LLM provider on loopback until interrupted. It first prints its base URL."""
    stopping = Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stopping.set())
    _allow_many_connections()
    gc.freeze()  # spares every collection a walk over the imported modules
    try:
        with SimulatedProvider(**settings) as provider:
            click.echo(provider.base_url)
            while not stopping.wait(0.2):  # a signal that lands on another thread does not end a wait
                pass
    except BatchError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
