import shutil

import analyzer
from tests.builders import step_stats


def report(tmp_path, stats):
    (tmp_path / "step").write_bytes(stats.SerializeToString())
    return analyzer.analyze(tmp_path / "step").to_dict()


def peak(tmp_path, *nodes):
    (pool,) = report(tmp_path, step_stats(*nodes))["memory"]
    return pool["basis"], pool["peak_bytes"]


def made(size, scratch=0, **use):
    return {"peak_bytes": size + scratch, "live_bytes": size} | use


def test_every_format_of_a_step_gives_its_true_peak(fixtures, truth):
    for name in ("step0.runmetadata.pb", "step0.stepstats.pb", "step0.stepstats.pbtxt"):
        (pool,) = analyzer.analyze(fixtures / "tensorflow/session" / name).to_dict()["memory"]
        assert pool["peak_bytes"] == truth("tensorflow/session")["step_peak_bytes"][0]


def test_tfevents_give_the_steps_their_numbers(fixtures, truth):
    (pool,) = analyzer.analyze(fixtures / "tensorflow/session/events.out.tfevents.0.host").to_dict()["memory"]
    assert (pool["steps"]["number"], pool["steps"]["peak_bytes"]) == (
        [0, 10, 20, 30],
        truth("tensorflow/session")["step_peak_bytes"],
    )


def test_records_and_dataflow_find_what_the_counter_measured(fixtures, truth, tmp_path):
    from analyzer.parsers.schemas import decode

    known = truth("tensorflow/session")
    stats = decode("StepStats", (fixtures / "tensorflow/session/step0.stepstats.pb").read_bytes())
    uses = [use for device in stats.dev_stats for node in device.node_stats for use in node.memory]
    for field, basis in (("allocator_bytes_in_use", "measured"), ("allocation_records", "inferred")):
        for use in uses:
            use.ClearField(field)
        found = report(tmp_path, stats)
        (pool,) = found["memory"]
        assert (pool["basis"], pool["baseline_bytes"]) == (basis, None)
        assert pool["peak_bytes"] == known["step_peak_bytes"][0] - known["baseline_bytes"]
        assert "unknown_baseline" in [notice["code"] for notice in found["notices"]]


def test_an_alias_counts_once_and_keeps_its_buffer_alive(tmp_path):
    assert peak(
        tmp_path,
        {"label": "a = Fill()", "output": (400, 1), "use": made(400)},
        {"label": "view = Reshape(a)", "output": (400, 1)},
        {"label": "b = Fill()", "output": (100, 2), "use": made(100, scratch=60)},
        {"label": "c = Add(view, b)", "output": (8, 3), "use": made(8)},
    ) == ("inferred", 560)


def test_loop_iterations_that_are_kept_all_count(tmp_path):
    iterations = [
        {"label": "h = Tanh()", "output": (40, n + 1), "use": made(40, records=[(1002 + 20 * n, 40), (1500, -40)])}
        for n in range(5)
    ]
    assert peak(tmp_path, *iterations, {"label": "end = NoOp()"}) == ("measured", 200)


def test_a_tensor_sent_to_another_device_lives_until_it_is_used_there(tmp_path):
    other = "/job:localhost/replica:0/task:0/device:CPU:1"
    assert peak(
        tmp_path,
        {"label": "a = Fill()", "output": (400, 1), "use": made(400)},
        {"label": "b = Tanh(a/_3)", "output": (100, 2), "use": made(100), "device": other},
    ) == ("inferred", 500)


def test_an_iterators_output_has_no_record_and_is_added(tmp_path):
    assert peak(
        tmp_path,
        {"label": "next = IteratorGetNext(iterator)", "output": (400, 1)},
        {"label": "b = Tanh(next)", "output": (100, 2), "use": made(100, records=[(1022, 100)])},
    ) == ("measured", 500)


def test_a_variables_new_buffer_takes_the_place_of_the_old(tmp_path):
    updates = [
        {"label": f"u{n} = AssignSubVariableOp(v{n}, d)", "use": made(400, records=[(1002 + 20 * n, 400)])}
        for n in range(3)
    ]
    assert peak(tmp_path, *updates) == ("measured", 400)


def test_dataflow_counts_the_copies_that_sparse_updates_make(tmp_path):
    assert peak(
        tmp_path,
        {"label": "read = ReadVariableOp(table)", "output": (400, 1), "use": made(400)},
        {"label": "write = AssignVariableOp(table, read)", "use": made(400)},
    ) == ("inferred", 800)


def test_an_old_gpu_trace_has_a_counter_and_pseudo_devices(tmp_path):
    conv = {"label": "conv = Conv2D(w)", "output": (768, 2, "GPU_0_bfc"), "device": "/gpu:0"}
    use = made(768, scratch=5120, allocator_name="GPU_0_bfc", allocator_bytes_in_use=7424)
    found = report(
        tmp_path,
        step_stats(conv | {"use": use}, conv | {"device": "/gpu:0/stream:all"}, conv | {"device": "/gpu:0/memcpy"}),
    )
    assert [(p["device"], p["basis"], p["peak_bytes"], p["baseline_bytes"]) for p in found["memory"]] == [
        ("GPU:0", "measured", 12544, 6656)
    ]


def test_each_task_of_a_cluster_has_its_own_pool(tmp_path):
    nodes = [
        {
            "label": f"a{n} = Fill()",
            "output": (4 + n, 1),
            "use": made(4 + n, records=[(1002 + 20 * n, 4 + n)]),
            "device": f"/job:worker/task:{n}/device:CPU:0",
        }
        for n in (0, 1)
    ]
    assert [(p["host"], p["peak_bytes"]) for p in report(tmp_path, step_stats(*nodes))["memory"]] == [
        ("/job:worker/task:0", 4),
        ("/job:worker/task:1", 5),
    ]


def test_text_with_retired_fields_saved_on_windows(fixtures, truth, tmp_path):
    text = (fixtures / "tensorflow/session/step0.stepstats.pbtxt").read_text()
    text = "# a comment\n" + text.replace("node_name:", "memory_stats { host_persistent_memory_size: 4 }\n node_name:")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "run_meta").write_text(text, encoding=encoding, newline="\r\n")
        assert (
            analyzer.analyze(tmp_path / "run_meta").to_dict()["memory"][0]["peak_bytes"]
            == truth("tensorflow/session")["step_peak_bytes"][0]
        )


def test_a_step_with_no_edges_and_no_records_gives_no_figure(fixtures, tmp_path):
    found = analyzer.analyze(shutil.copy(fixtures / "graphs/virtual_chain/step0.stepstats.pb", tmp_path)).to_dict()
    assert found["memory"] == []
    assert "no_memory_events" in [notice["code"] for notice in found["notices"]]
