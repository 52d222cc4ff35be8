"""Translation of RTAMT, Breach and STLRom specs to stlkit's language."""

from stlkit.language.dialects.importer import import_spec as import_spec
