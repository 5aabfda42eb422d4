"""The `limits` section: sizes, rates and waits that apply to the whole gateway."""

from tidegate.config import units
from tidegate.config.section import Section, setting
from tidegate.config.units import Rate


class Limits(Section):
    """The gateway-wide limits. Sizes are in bytes, and times in seconds."""

    max_message: int = setting(units.size, "The largest message.", default=32_000_000)
    max_output: int = setting(units.size, "Where a result is cut into pages.", default=100_000, kw_only=True)
    rate: Rate | None = setting(
        units.rate, "How often each user may call, on all servers together.", default=None, kw_only=True
    )
    max_in_flight: int = setting(units.count(1, 100_000), "Each user's calls at once.", default=1024, kw_only=True)
    max_name: int = setting(units.count(16, 128), "The longest name at /mcp, from 16 to 128.", default=48)
    """The default leaves room, within the model APIs' 64 characters, for a client's own `mcp__tidegate__`."""
    input_timeout: float = setting(
        units.duration, "How long a client has to answer a server's question.", default=900.0
    )
