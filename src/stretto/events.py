"""What `stream` and `start` yield."""

from .core.events import Asked, Delta, Emitted, Event, Finished, Started, Warned

__all__ = ["Asked", "Delta", "Emitted", "Event", "Finished", "Started", "Warned"]
