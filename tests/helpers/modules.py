"""Build and inspect small modules in this process."""

from torch import nn

from ld2bench.ipc.requests import SettingsQuery
from ld2bench.models.adapters import adapt_module
from ld2bench.trial.inspection import resolve_settings


class LinearModule(nn.Module):
    """A base class with one layer, so that a test defines only the methods that it is about."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.linear(x)


def resolve_module(dataset, module_class, mode="minibatch", **settings):
    query = SettingsQuery(
        dataset=dataset.info, dataset_directory=dataset.directory, mode=mode, settings=settings
    )
    return resolve_settings(adapt_module(module_class), module_class.__name__, query)
