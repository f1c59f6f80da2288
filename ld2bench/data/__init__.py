"""Dataset descriptions, downloads, preparation and loading. Never imports torch eagerly."""
