"""The parts of a layer, a file each. A part says which weights it needs, and writes its steps into the pass."""
