"""The verbs, each with its usage line. A verb is the module of that name beside this one."""

VERBS = {
    "train": "recipe=R hardware=H data.train=P [init_from=C], or resume=RUN",
    "evaluate": "checkpoint=C data.test=P [output=report.html]",
    "predict": 'checkpoint=C input=P [output=P], or text="..."',
    "generate": 'checkpoint=C prompt="..."',
    "explain": 'checkpoint=C [text="..."] output=page.html',
    "convert": "input=FOREIGN_FILE output=FOLDER",
    "export": "checkpoint=C format=F output=P",
    "compare": "input=FOLDER_OR_GLOB [output=page.html]",
    "bench": "suite=S, recipe=R hardware=H, or checkpoint=C input=P",
    "zoo": "[NAME or RUN]: the pretrained models, or one model's card",
    "doctor": "what is installed, and what will be used",
}
PLAIN_VERBS = ("zoo", "doctor")  # these take no config
