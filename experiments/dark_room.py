"""A dark room whose test goals are never trained on: the methods with a memory, and baselines."""

from memory import with_a_memory
from study import Study, main, with_baselines

STUDIES = {
    "memory": with_a_memory("dark-room"),
    "baselines": Study(with_baselines("dark-room")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
