"""The core's subcommands."""

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """Running, looking back at runs, and what is installed."""
    return {
        "run": LazyCommand("shinobi.cli.run:run", "Run a cab, a step or a recipe."),
        "runs": LazyCommand("shinobi.cli.records:runs", "List the runs made in this directory."),
        "logs": LazyCommand("shinobi.cli.records:logs", "Show a run's steps, or one step's log."),
        "show": LazyCommand("shinobi.cli.show:show", "Show what happened in a run."),
        "diff": LazyCommand("shinobi.cli.diff:diff", "Compare two runs."),
        "why": LazyCommand("shinobi.cli.why:why", "Say which step made a file, and from what."),
        "graph": LazyCommand("shinobi.cli.graph:graph", "Print a recipe's graph."),
        "params": LazyCommand("shinobi.cli.params:params", "Write a template of a parameter file."),
        "config": LazyCommand("shinobi.cli.config:config", "Show the settings and their origins."),
        "doctor": LazyCommand("shinobi.cli.doctor:doctor", "Check this machine for problems."),
        "completion": LazyCommand("shinobi.cli.completion:completion", "Set up Tab in a shell."),
        "status": LazyCommand(
            "shinobi.cli.detached:status", "Show how far a detached run has come."
        ),
        "cancel": LazyCommand(
            "shinobi.cli.detached:cancel", "Stop a run, and roll its steps back."
        ),
        "history": LazyCommand("shinobi.cli.versions:history", "List the versions of a dataset."),
        "restore": LazyCommand("shinobi.cli.versions:restore", "Put a dataset back to a version."),
        "cache": LazyCommand("shinobi.cli.cache:cache", "Check, shrink or invalidate the cache."),
        "workspace": LazyCommand(
            "shinobi.cli.workspace:workspace", "See and mend unfinished work."
        ),
        "clean": LazyCommand("shinobi.cli.clean:clean", "Delete what is no longer needed."),
        "pull": LazyCommand("shinobi.cli.images:pull", "Fetch the images that a recipe needs."),
        "shell": LazyCommand("shinobi.cli.images:shell", "Open a shell where a step would run."),
        "replay": LazyCommand("shinobi.cli.replay:replay", "Repeat a run from its manifest."),
        "plugins": LazyCommand("shinobi.cli.about:plugins", "List the plugins and what they add."),
        "version": LazyCommand("shinobi.cli.about:version", "Print shinobi's version."),
    }
