from ld2bench.sparse.workspace import Workspace


def test_workspace_reclaims_ram_budget_of_freed_arrays():
    workspace = Workspace(ram_bytes=1000)
    array_in_ram = workspace.allocate_matrix(10, 20)
    workspace.allocate_matrix(10, 20)
    assert workspace.mapped_bytes == 800
    del array_in_ram
    workspace.allocate_matrix(10, 20)
    assert workspace.mapped_bytes == 800
