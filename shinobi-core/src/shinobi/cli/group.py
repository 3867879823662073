"""The top-level command, whose subcommands come from plugins."""

from typing import TYPE_CHECKING, Any

import click

from shinobi import __version__
from shinobi.plugins import located, not_offered, offers

if TYPE_CHECKING:
    from shinobi.config import Settings

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
GLOBAL_OPTIONS = [
    click.Option(["--config"], metavar="FILE", help="Settings, in place of ~/.shinobi/config.yml."),
    click.Option(["--backend"], metavar="NAME", help="The backend of steps that name none."),
    click.Option(["--log-file"], metavar="FILE", help="Also log the whole run to this file."),
    click.Option(["--log-dir"], metavar="DIR", help="The directory of that file."),
    click.Option(["--log-level"], metavar="LEVEL", help="DEBUG, INFO, WARNING or ERROR, for it."),
]
SETTING_OF = {
    "backend": ("backend", "default"),
    "log_file": ("log", "file"),
    "log_dir": ("log", "dir"),
    "log_level": ("log", "level"),
}


def settings_from(options: dict[str, Any]) -> "Settings":
    """The settings, with the global options on top. A group's `ctx.obj` holds those options."""
    from shinobi.config import load_settings

    sections: dict[str, dict[str, Any]] = {}
    for option, (section, key) in SETTING_OF.items():
        if options.get(option) is not None:
            sections.setdefault(section, {})[key] = options[option]
    return load_settings(options.get("config"), **sections)


class _PluginGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(offers("shinobi_commands"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        commands = offers("shinobi_commands")
        if cmd_name not in commands:
            raise click.UsageError(not_offered("command", cmd_name, commands), ctx)
        command: click.Command = located(commands[cmd_name].location)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        # Click's own would import every command, for its summary.
        return [
            CompletionItem(name, help=command.summary)
            for name, command in sorted(offers("shinobi_commands").items())
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = offers("shinobi_commands")
        with formatter.section("Commands"):
            formatter.write_dl([(name, commands[name].summary) for name in sorted(commands)])


@click.group(cls=_PluginGroup, params=list(GLOBAL_OPTIONS), context_settings=HELP)
@click.version_option(__version__, message="%(version)s", help="Print the version and exit.")
@click.pass_context
def ninja(ctx: click.Context, /, **options: Any) -> None:
    """Run data-reduction pipelines. Start with: ninja run FILE.py:RECIPE --help"""
    # The doctor lists a bad file among its findings.
    if options["config"] is not None and ctx.invoked_subcommand != "doctor":
        settings_from(options)
    ctx.obj = options
