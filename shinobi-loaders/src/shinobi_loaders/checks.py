"""What is wrong with a cab that loads, and would otherwise show only when it runs."""

from contextlib import suppress

from shinobi import Cab, Scope
from shinobi.exceptions import ParameterError, UnsupportedFlavourError
from shinobi.flavours import MissingFlavourError, flavour_of
from shinobi_loaders.formulas import FormulaError, NotYetError, names_in
from shinobi_loaders.resolver import CabResolver, Context


def problems_of(scope: Scope) -> list[str]:
    """Formulas that can never have a value, and options that the cab's flavour refuses."""
    problems = []
    if isinstance(resolver := scope.resolver, CabResolver):
        # With no formulas of its own, so that a lookup only says whether the name exists.
        names = CabResolver(resolver.document, resolver.fields, terms=resolver.terms)
        context = Context(names, {}, files_ready=False)
        for formula in (*resolver.input_formulas.values(), *resolver.output_formulas.values()):
            try:
                for name in names_in(formula.source):
                    with suppress(NotYetError):
                        context.lookup(name)
            except FormulaError as error:
                problems.append(f"{formula.place}: {error}")
            except ParameterError as error:
                problems.append(str(error))
    if isinstance(scope, Cab):
        try:
            flavour_of(scope)
        except MissingFlavourError:
            pass
        except (ParameterError, UnsupportedFlavourError) as error:
            problems.append(str(error))
    return problems
