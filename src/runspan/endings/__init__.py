"""The ends of a process that skip its exit handlers. Only `init()` hooks them."""
