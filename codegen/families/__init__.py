"""The shipped families: each module here defines FAMILY."""

import importlib
import pkgutil

from ..model import ShippedFamily


def shipped() -> dict[str, ShippedFamily]:
    """Every family in this package, by name."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    families = [importlib.import_module(f"{__name__}.{name}").FAMILY for name in names]
    return {family.name: family for family in families}
