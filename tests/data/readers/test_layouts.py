"""Every reader of a public file layout, on small files and through the bundled descriptions."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.io import savemat

from ld2bench.data.catalog import load_description
from ld2bench.data.loading import load
from ld2bench.errors import DatasetUnavailable, InputError

NODE_COUNT = 20
IDS = np.arange(NODE_COUNT)
EDGES = np.column_stack([IDS, (IDS + 1) % NODE_COUNT])
FEATURES = np.random.default_rng(0).normal(size=(NODE_COUNT, 3)).astype(np.float32)
LABELS = IDS % 2
MULTILABEL = np.column_stack([IDS % 2, IDS % 3 == 0])
YEARS = 2000 + IDS
ADJACENCY = sparse.csr_array((np.ones(NODE_COUNT), tuple(EDGES.T)))
SPLIT = {"train": IDS[:10], "valid": IDS[10:15], "test": IDS[15:]}
OBJECT_ARRAY = np.array([range(3), None], object)  # its pickle references builtins.range


def serialize(save, *arguments, **keywords):
    """Return the bytes that `save` writes to the file object in its first parameter."""
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def serialize_with_torch(value):
    return serialize(lambda file: torch.save(value, file))


def build_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_gzipped_csv(array):
    return gzip.compress(serialize(np.savetxt, array, delimiter=",", fmt="%.9g"))


def build_linkx_splits():
    split = {split_name: nodes.tolist() for split_name, nodes in SPLIT.items()}
    return serialize(np.save, np.array([split] * 5))


def build_ogb_archive(raw_members):
    members = {
        f"x/split/time/{split_name}.csv.gz": build_gzipped_csv(nodes)
        for split_name, nodes in SPLIT.items()
    }
    return build_zip(members | {f"x/raw/{name}": content for name, content in raw_members.items()})


def build_ogb_csv_files():
    tables = {"edge": EDGES, "node-feat": FEATURES, "node-label": LABELS, "node_year": YEARS}
    members = {f"{name}.csv.gz": build_gzipped_csv(table) for name, table in tables.items()}
    return {"archive": build_ogb_archive(members)}


def build_ogb_binary_files():
    arrays = serialize(np.savez_compressed, edge_index=EDGES.T, node_feat=FEATURES)
    labels = serialize(np.savez, node_label=LABELS.astype(float)[:, None])
    return {"archive": build_ogb_archive({"data.npz": arrays, "node-label.npz": labels})}


def build_linkx_files(**arrays):
    graph = serialize(savemat, {"edge_index": EDGES.T, **arrays})
    return {"graph": graph, "splits": build_linkx_splits()}


def build_graphsaint_files():
    split = zip(("tr", "va", "te"), SPLIT.values(), strict=True)
    return {
        "adjacency": serialize(sparse.save_npz, ADJACENCY),
        "features": serialize(np.save, FEATURES.astype(float)),
        "labels": json.dumps({str(node): MULTILABEL[node].tolist() for node in IDS[::-1]}),
        "splits": json.dumps({key: nodes.tolist() for key, nodes in split}),
    }


def build_reddit_files():
    node_types = np.repeat([1, 2, 3], [10, 5, 5])
    arrays = serialize(np.savez, feature=FEATURES, label=LABELS, node_types=node_types)
    graph = serialize(sparse.save_npz, ADJACENCY.tocoo())
    return {"archive": build_zip({"reddit_data.npz": arrays, "reddit_graph.npz": graph})}


def build_tensor_files():
    arrays = {"edges": EDGES, "features": FEATURES, "labels": LABELS}
    return {
        file_role: serialize_with_torch(torch.from_numpy(array))
        for file_role, array in arrays.items()
    }


@pytest.fixture
def load_bundled(write_files, monkeypatch, tmp_path):
    """Return a function that loads a bundled dataset from small files, keyed by file role.

    The files get the description's file names, and the declared size is replaced by theirs.
    """

    def load_bundled(
        name, contents, node_count=NODE_COUNT, feature_count=3, class_count=2, **options
    ):
        description = load_description(name)
        assert contents.keys() == description.files.keys()
        paths = {file_role: file.path for file_role, file in description.files.items()}
        write_files(
            {paths[file_role]: content for file_role, content in contents.items()},
            f"data/{description.directory_names[-1]}",
        )
        monkeypatch.setenv("LD2BENCH_DATA", str(tmp_path / "data"))
        size = {"nodes": node_count, "edges": 0, "features": feature_count, "classes": class_count}
        files = {file_role: {"path": path, "url": "unused"} for file_role, path in paths.items()}
        return load(name, size=size, files=files, **options)

    return load_bundled


# Dataset name -> (function that builds its files, expected labels)
LAYOUTS = {
    "genius": (lambda: build_linkx_files(node_feat=FEATURES, label=LABELS), LABELS),
    "pokec": (
        lambda: build_linkx_files(node_feat=FEATURES, label=LABELS, num_nodes=NODE_COUNT),
        LABELS,
    ),
    "snap-patents": (
        lambda: build_linkx_files(node_feat=sparse.csc_array(FEATURES.astype(float)), years=YEARS),
        IDS // 4,
    ),
    "arxiv-year": (lambda: build_ogb_csv_files() | {"splits": build_linkx_splits()}, IDS // 4),
    "ogbn-arxiv": (build_ogb_csv_files, LABELS),
    "amazon": (build_ogb_csv_files, LABELS),
    "ogbn-papers": (build_ogb_binary_files, LABELS),
    "yelp": (build_graphsaint_files, MULTILABEL),
    "yelp-ind": (build_graphsaint_files, MULTILABEL),
    "reddit": (build_reddit_files, LABELS),
    "wiki": (build_tensor_files, LABELS),
}
DIRECTED_DATASETS = ("snap-patents", "arxiv-year")
LAYOUTS |= {f"{name}-undirected": LAYOUTS[name] for name in DIRECTED_DATASETS}


@pytest.mark.parametrize("name", LAYOUTS)
def test_reader_returns_the_saved_graph(load_bundled, get_arcs, name):
    build_files, expected_labels = LAYOUTS[name]
    dataset = load_bundled(name, build_files(), class_count=max(2, expected_labels.max() + 1))
    expected_arcs = set(map(tuple, EDGES.tolist()))
    if name not in DIRECTED_DATASETS:
        expected_arcs |= {(target, source) for source, target in expected_arcs}
    assert get_arcs(dataset) == expected_arcs
    assert np.array_equal(dataset.features, FEATURES)
    assert np.array_equal(dataset.labels, expected_labels)
    if name != "wiki":
        assert all(map(np.array_equal, dataset.split(0, 0), SPLIT.values()))
    official_split_count = load(dataset, protocol="paper").info.official_splits
    assert official_split_count == (1 if name in ("ogbn-papers", "yelp-ind") else 0)


def test_ogb_reader_inflates_its_arrays_once(load_bundled, monkeypatch):
    inflated_sizes, read_member = [], zipfile.ZipExtFile._read1

    def record_read(member, size):
        content = read_member(member, size)
        if member.name.endswith("raw/data.npz"):
            inflated_sizes.append(len(content))
        return content

    files = build_ogb_binary_files()
    monkeypatch.setattr(zipfile.ZipExtFile, "_read1", record_read)
    load_bundled("ogbn-papers", files)
    member = zipfile.ZipFile(io.BytesIO(files["archive"])).getinfo("x/raw/data.npz")
    assert sum(inflated_sizes) == member.file_size


def test_wiki_reader_accepts_npy_arrays(load_bundled):
    arrays = {"edges": EDGES, "features": FEATURES, "labels": LABELS}
    dataset = load_bundled("wiki", {key: serialize(np.save, arrays[key]) for key in arrays})
    assert dataset.info.digest == load_bundled("wiki", build_tensor_files()).info.digest


def test_ogb_reader_splits_by_named_array(load_bundled):
    dataset = load_bundled("ogbn-arxiv", build_ogb_csv_files(), split_by="node_year")
    train, val, test = (YEARS[nodes] for nodes in dataset.split(0, 0))
    assert train.max() < val.min() <= val.max() < test.min()


def test_ogb_reader_streams_features_in_several_blocks(load_bundled, monkeypatch):
    monkeypatch.setattr("ld2bench.data.readers.ogb._BLOCK_BYTES", 7 * FEATURES[0].nbytes)
    dataset = load_bundled("ogbn-papers", build_ogb_binary_files())
    assert np.array_equal(dataset.features, FEATURES)


@pytest.mark.parametrize("name", ["roman-empire", "amazon-ratings", "questions", "wisconsin"])
def test_arrays_reader_reads_heterophilous_graphs_splits(load_bundled, ring_arrays, name):
    dataset = load_bundled(name, {"graph": serialize(np.savez, **ring_arrays)}, node_count=12)
    assert (dataset.info.edges, dataset.info.official_splits) == (12, 2)
    val_nodes = [dataset.split(run, 0).val.tolist() for run in range(3)]
    assert val_nodes == [[6, 7, 8], [0, 1, 2], [6, 7, 8]]


def test_arrays_reader_encodes_facebook100_profiles(load_bundled, to_dense):
    profiles = np.ones((NODE_COUNT, 7), np.uint16)
    profiles[:, 1] = IDS % 3
    profiles[:, 5] = np.where(IDS < 5, 0, 2008)
    graph = serialize(savemat, {"A": ADJACENCY + ADJACENCY.T, "local_info": profiles})
    contents = {"graph": graph, "splits": build_linkx_splits()}
    dataset = load_bundled("penn94", contents, feature_count=7)
    assert np.array_equal(dataset.labels, IDS % 3 - 1)
    assert np.array_equal(to_dense(dataset.features)[:, 4:6], np.column_stack([IDS < 5, IDS >= 5]))
    assert dataset.split(0, 0).train.tolist() == [1, 2, 4, 5, 7, 8]


def test_twitch_reader_standardizes_node_columns(load_bundled):
    header = (
        "views,mature,life_time,created_at,updated_at,numeric_id,dead_account,language,affiliate"
    )
    rows = [
        f"{i * i},{i % 2},{i},2016-02-{i + 1:02},2018-10-{i + 1:02},{i},{i % 3 // 2},"
        f"{['FR', 'EN', 'DE'][i % 3]},{i % 4 // 3}"
        for i in IDS
    ]
    edges = "numeric_id_1,numeric_id_2\n" + "".join(f"{u},{v}\n" for u, v in EDGES)
    contents = {"nodes": "\n".join([header, *rows]), "edges": edges, "splits": build_linkx_splits()}
    dataset = load_bundled("twitch-gamers", contents, feature_count=7)
    columns = np.column_stack([IDS**2, IDS, IDS, IDS, IDS % 3 // 2, IDS % 3, IDS % 4 // 3])
    expected = (columns - columns.mean(axis=0)) / columns.std(axis=0, ddof=1)
    assert np.allclose(dataset.features, expected, atol=1e-6)
    assert np.array_equal(dataset.labels, LABELS)
    assert dataset.info.edges == NODE_COUNT


def build_ppi_members():
    members = {}
    links = [{"source": 0, "target": 1}, {"source": 2, "target": 2}]
    for split_name, nodes in SPLIT.items():
        members[f"{split_name}_graph.json"] = json.dumps({"links": links})
        members[f"{split_name}_feats.npy"] = serialize(np.save, FEATURES[nodes])
        members[f"{split_name}_labels.npy"] = serialize(np.save, MULTILABEL[nodes])
    return members


@pytest.mark.parametrize("name", ["protein", "protein-ind"])
def test_ppi_reader_joins_the_three_graphs(load_bundled, get_arcs, name):
    dataset = load_bundled(name, {"archive": build_zip(build_ppi_members())}, protocol="paper")
    assert {(u, v) for u, v in get_arcs(dataset) if u < v} == {(0, 1), (10, 11), (15, 16)}
    assert np.array_equal(dataset.labels, MULTILABEL)
    assert np.array_equal(dataset.features, FEATURES)
    assert dataset.info.inductive == (name == "protein-ind")
    assert np.array_equal(dataset.split(0, 0).test, SPLIT["test"]) == dataset.info.inductive


def test_archive_members_are_not_extracted(load_bundled, tmp_path):
    members = {"../escaped.txt": "outside"} | build_ppi_members()
    load_bundled("protein", {"archive": build_zip(members)})
    assert not list(tmp_path.rglob("escaped.txt"))


@pytest.mark.integration  # importing PyG takes seconds
def test_planetoid_reader_equals_pyg(load_bundled, get_arcs, to_dense, tmp_path):
    from torch_geometric.io import read_planetoid_data  # noqa: PLC0415  # slow to import

    generator = np.random.default_rng(0)
    features = sparse.csr_matrix(generator.random((530, 3), np.float32))
    one_hot = np.eye(2, dtype=np.int32)[generator.integers(2, size=530)]
    objects = {
        "allx": features[:520],
        "ally": one_hot[:520],
        "tx": features[520:],
        "ty": one_hot[520:],
        "y": one_hot[:8],
        "graph": {node: [(node + 1) % 530, (node - 1) % 530] for node in range(530)},
    }
    contents = {file_role: pickle.dumps(value, protocol=2) for file_role, value in objects.items()}
    contents["test_index"] = "\n".join(map(str, 520 + generator.permutation(10))) + "\n"
    dataset = load_bundled("cora", contents, node_count=530)
    (tmp_path / "data/cora/ind.cora.x").write_bytes(pickle.dumps(features[:8]))
    oracle = read_planetoid_data(str(tmp_path / "data/cora"), "cora")
    assert np.array_equal(to_dense(dataset.features), oracle.x)
    assert np.array_equal(dataset.labels, oracle.y)
    assert get_arcs(dataset) == set(map(tuple, oracle.edge_index.T.tolist()))
    masks = (oracle.train_mask, oracle.val_mask, oracle.test_mask)
    for nodes, mask in zip(dataset.split(0, 0), masks, strict=True):
        assert np.array_equal(nodes, np.flatnonzero(mask))


def test_load_rejects_size_that_differs_from_the_catalog(load_bundled):
    with pytest.raises(
        DatasetUnavailable, match=r"found 20 nodes, 3 features .* expected 21 nodes"
    ):
        load_bundled("reddit", build_reddit_files(), node_count=21)


def test_unpickler_rejects_disallowed_global(load_bundled):
    contents = build_linkx_files(node_feat=FEATURES, label=LABELS)
    contents["splits"] = serialize(np.save, OBJECT_ARRAY)
    with pytest.raises(DatasetUnavailable, match="range, which is not an allowed data type"):
        load_bundled("genius", contents)


def test_tensors_reader_rejects_pickled_objects(load_bundled):
    contents = build_tensor_files() | {"labels": serialize_with_torch(OBJECT_ARRAY)}
    with pytest.raises(DatasetUnavailable, match="does not contain exactly one tensor"):
        load_bundled("wiki", contents)


def test_arrays_reader_rejects_object_arrays(write_files, ring_arrays):
    directory = write_files(
        {"graph.npz": serialize(np.savez, **ring_arrays | {"node_labels": OBJECT_ARRAY})}
    )
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        load(directory / "graph.npz")


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.6])
def test_arrays_reader_rejects_truncated_file(write_files, ring_arrays, suffix, fraction):
    content = (
        serialize(np.savez, **ring_arrays) if suffix == "npz" else serialize(savemat, ring_arrays)
    )
    directory = write_files({f"graph.{suffix}": content[: int(fraction * len(content))]})
    with pytest.raises(InputError, match=f"graph.{suffix}"):
        load(directory / f"graph.{suffix}")
