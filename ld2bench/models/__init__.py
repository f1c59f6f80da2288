"""The model interface: the base class, its inputs, and the loading of model classes."""
