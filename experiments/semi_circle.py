"""A goal on a half-circle that must be searched for: the methods with a memory, and baselines."""

from memory import with_a_memory
from study import Study, main, with_baselines

STUDIES = {
    "memory": with_a_memory("semi-circle", "recurrent-td3"),
    "baselines": Study(with_baselines("semi-circle")),
}

if __name__ == "__main__":
    main(__file__, __doc__, STUDIES)
