"""Formulas and spec files: their syntax trees, parsing, printing and timing."""

from stlkit.language.constants import evaluate_constant as evaluate_constant
from stlkit.language.constants import substitute_names as substitute_names
from stlkit.language.horizons import Timing as Timing
from stlkit.language.horizons import precedes as precedes
from stlkit.language.horizons import timing as timing
from stlkit.language.lints import reject_first_instant_read as reject_first_instant_read
from stlkit.language.loader import load_spec as load_spec
from stlkit.language.loader import parse as parse
from stlkit.language.loader import parse_spec as parse_spec
from stlkit.language.options import format_option_value as format_option_value
from stlkit.language.quoting import is_plain_name as is_plain_name
from stlkit.language.quoting import quote_name as quote_name
from stlkit.language.quoting import quote_text as quote_text
from stlkit.language.spec import Spec as Spec
