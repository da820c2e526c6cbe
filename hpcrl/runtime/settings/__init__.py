"""Typed settings, and reading them from YAML files and the command line."""

from hpcrl.runtime.settings.schema import Config, RunSettings, Section, setting

__all__ = ["Config", "RunSettings", "Section", "setting"]
