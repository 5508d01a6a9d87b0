def test_excluded_texts_stay_out_of_training(cli, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"review {n},{n % 2}\n" for n in range(30)))
    (tmp_path / "test.csv").write_text("text,label\nreview 3,1\nreview 4,0\nanother,1\n")
    common = [f"data.train={tmp_path}/train.csv", f"data.exclude={tmp_path}/test.csv", "data.split=[1]"]
    for recipe, kept in (("mlstm_lm", "in 28 documents"), ("mlstm_finetune", "28 train")):
        settings = ["model.hidden_size=8", "trainer.max_steps=1", f"output_dir={tmp_path}/{recipe}"]
        assert kept in cli("train", f"recipe={recipe}", *common, *settings).err
