def test_the_suite_reports_every_case(cli):
    ratios = {row["case"]: row["ratio"] for row in cli("bench", "suite=xlnet", "quick=true").rows}
    assert {
        "infer_64",
        "infer_128",
        "int8_64",
        "train_128",
        "memory_512",
        "info_padding_128",
    } <= ratios.keys()
    assert ratios["memory_512"] > 1
