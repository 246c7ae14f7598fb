"""Tells the API reference that the names in a package's `__init__.pyi` are its public ones."""

import griffe


class LazyExports(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for module in (pkg, *pkg.modules.values()):
            if not module.is_alias and "lazy_loader" in module.members:
                module.exports = [name for name, member in module.members.items() if member.is_alias]
                module.exports.remove("lazy_loader")
