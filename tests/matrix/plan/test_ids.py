from matrices import cell, cells


def test_the_usual_id():
    planned = cell('python = 3.10; torch = "2.1.2"; mmcv = "2.1.0"')
    assert planned.id == "py3.10-torch2.1.2-cu121-mmcv2.1.0"


def test_package_names_cannot_run_into_versions():
    tables = [
        'a1 = "2"',
        'a = "12"',
        'a = "1", b = "2"',
        'a1-b = "2"',
        'x1rc = "1"',
        'x = "1rc1"',
        'a-1 = "2"',
    ]
    assert len({cell(f"torch = 2.1; packages = {{ {table} }}").id for table in tables}) == len(tables)


def test_a_long_id_is_hashed_and_keeps_its_ending():
    many = "; ".join(f'packages.{letter * 20} = "1.0"' for letter in "abcde")
    first, second = cells(f'torch = 2.1; mmcv = 2.1; mmcv_ops = "cpu"; {many}; packages.z = [1, 2]')
    assert first.id != second.id
    assert all(len(each.id) <= 110 and each.id.endswith("-cpuops") for each in (first, second))


def test_a_block_overrides_the_top():
    block = 'torch = 2.1; [[matrix]]; torch = 2.1; resolve_as_of = "era"; base_image = "debian:bookworm-slim"'
    inherited, own = cells(block, 'resolve_as_of = 2024-01-05; base_image = "ubuntu:22.04"')
    assert (inherited.base_image, inherited.resolve_as_of) == ("ubuntu:22.04", "2024-01-05")
    assert inherited.id.startswith("py3.11-torch2.1.2-cu121-base.") and inherited.id.endswith(
        "-asof.20240105"
    )
    assert own == cell("torch = 2.1")


def test_a_cell_of_two_blocks_is_one_and_needs_a_gpu_only_if_both_say_so():
    planned = cells('torch = [2.1, 2.2]; needs_gpu = true; [[matrix]]; python = 3.11; torch = "2.1.2+cu121"')
    assert [(each.torch, each.needs_gpu) for each in planned] == [("2.1.2", False), ("2.2.2", True)]
