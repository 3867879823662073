"""`ninja completion`: the scripts for shells, and the answers that those ask for.

Click's own scripts won't do. Bash cuts `FILE:NAME` at the colon, and a space must not follow it.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout, suppress
from importlib import import_module

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

from shinobi.cli.group import ninja
from shinobi.plugins import offers

# Each passes the line up to the cursor, and reads a candidate and its description from each line.
# With no candidate, the shell completes a path.
_SCRIPTS = {
    "bash": r"""
_shinobi() {
    local word rest program=${1/#\~/$HOME}
    COMPREPLY=()
    while IFS=$'\t' read -r word rest; do
        [[ $word == *[:/] ]] && compopt -o nospace
        [[ ${COMP_LINE:0:COMP_POINT} == *[\'\"]"$2" ]] || printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <("$program" completion bash --line "${COMP_LINE:0:COMP_POINT}" --word "$2" 2>/dev/null)
}
complete -o default -F _shinobi ninja shinobi
""",
    "zsh": r"""
_shinobi() {
    local word about program=${words[1]/#\~/$HOME}
    local -a whole partial
    "$program" completion zsh --line "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null |
        while IFS=$'\t' read -r word about; do
            [[ $word == *[:/] ]] && partial+=("$word") || whole+=("${word//:/\\:}${about:+:$about}")
        done
    (( $#whole + $#partial )) || { compset -P '--*='; _files; return }
    compadd -S '' -a partial
    _describe ninja whole
}
compdef _shinobi ninja shinobi
""",
    "fish": r"""
function _shinobi
    set -l program (commandline -opc)[1]
    set -l found ($program completion fish --line (commandline -cp | string collect) 2>/dev/null)
    set -q found[1]; and printf '%s\n' $found; or __fish_complete_path (commandline -ct)
end
complete -c ninja -f -a '(_shinobi)'
complete -c shinobi -f -a '(_shinobi)'
""",
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
@click.option("--line", hidden=True)
@click.option("--word", hidden=True)
def completion(shell: str, line: str | None, word: str | None) -> None:
    """Print what makes Tab complete commands, targets and their options.

    \b
    In ~/.bashrc:                   eval "$(ninja completion bash)"
    In ~/.zshrc, after compinit:    eval "$(ninja completion zsh)"
    In ~/.config/fish/config.fish:  ninja completion fish | source
    """
    if line is None:
        click.echo(_SCRIPTS[shell].strip())
        return
    # The mark keeps a last word that is empty.
    *before, last = split_arg_string(f"{line}\0")[1:] or [""]
    last = last.removesuffix("\0")
    items: list[CompletionItem] = []
    # A recipe that prints, exits or fails while it loads must not spoil the line being typed.
    with redirect_stdout(sys.stderr), suppress(Exception, SystemExit):
        items = list(_complete(before, last))
    # Bash replaces only what follows the last colon or equals sign.
    kept = 0 if word is None else len(last) - len(split_arg_string(f"{word}\0")[-1]) + 1
    for item in items:
        if item.type == "plain" and (value := str(item.value)).startswith(last):
            if value.isprintable():
                click.echo(f"{value[kept:]}\t{' '.join((item.help or '').split())[:80]}")


def _complete(before: list[str], last: str) -> Iterator[CompletionItem]:
    option, equals, value = last.partition("=")
    if equals and option.startswith("--"):
        for item in _complete([*before, option], value):
            yield CompletionItem(f"{option}={item.value}", item.type, item.help)
        return
    ctx = _context(ninja, before)
    names = [param.name for param in ctx.command.params]
    if "target" in names and (target := ctx.params.get("target")):
        if "arguments" in names:
            yield from _after_target(target, list(ctx.params.get("arguments") or ()), last, ctx)
            return
    elif "target" in names and not last.startswith("-") and not _awaiting(ctx.command, before):
        yield from map(CompletionItem, _targets(last))
        return
    if awaiting := _awaiting(ctx.command, before):
        yield from _values(awaiting, ctx, last)
    else:
        yield from ShellComplete(ninja, {}, "ninja", "").get_completions(before, last)


def _context(group: click.Group, words: list[str]) -> click.Context:
    """That of the subcommand, if the words name one."""
    ctx = group.make_context("ninja", list(words), resilient_parsing=True)
    for place, word in enumerate(words):
        if not word.startswith("-") and not _awaiting(group, words[:place]):
            command = group.get_command(ctx, word) or group
            return command.make_context(word, words[place + 1 :], ctx, resilient_parsing=True)
    return ctx


def _awaiting(command: click.Command, words: list[str]) -> click.Option | None:
    """The option whose value comes next."""
    for param in command.params if words else ():
        if isinstance(param, click.Option) and not param.is_flag and words[-1] in param.opts:
            return param
    return None


def _values(option: click.Option, ctx: click.Context, last: str) -> Iterable[CompletionItem]:
    if option.name == "backend":
        from shinobi.backends import registered_backend_names

        return map(CompletionItem, registered_backend_names())
    return option.shell_complete(ctx, last)


def _targets(typed: str) -> Iterator[str]:
    """A file is imported only once its whole name and the colon are typed."""
    source, colon, _ = typed.rpartition(":")
    if colon:
        from shinobi.cli.targets import targets_in

        yield from (f"{source}:{name}" for name in targets_in(os.path.expanduser(source)))
        return
    directory, prefix = os.path.split(typed)
    suffixes = (".py", *offers("shinobi_loaders"))
    found = []
    with suppress(OSError):
        for entry in os.scandir(os.path.expanduser(directory) or "."):
            if entry.name.startswith(prefix) and (prefix or entry.name[0] not in "._"):
                end = "/" if entry.is_dir() else ":" * entry.name.lower().endswith(suffixes)
                found += [os.path.join(directory, entry.name) + end] if end else []
    yield from sorted(found)
    if not found and typed:
        for library, names in import_module("shinobi.cabs").list_cabs().items():
            yield from (f"{library}/{name}" if directory else name for name in names)


def _after_target(
    target: str, before: list[str], last: str, outer: click.Context
) -> Iterable[CompletionItem]:
    from shinobi.cli.outline import step_names
    from shinobi.cli.run import TargetCommand
    from shinobi.cli.targets import load_target

    loaded = load_target(os.path.expanduser(target))
    own = outer.command.params if "set" in outer.params else ()
    command = TargetCommand(loaded, before, own)
    ctx = command.make_context(target, list(before), resilient_parsing=True)
    awaiting = _awaiting(command, before)
    wants_step = "step" in outer.params and not outer.params["step"]
    if wants_step or (awaiting and awaiting.metavar == "STEP"):
        return map(CompletionItem, step_names(loaded))
    return _values(awaiting, ctx, last) if awaiting else command.shell_complete(ctx, last or "--")
