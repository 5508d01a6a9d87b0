input: null         # a run, a folder with runs anywhere below it, or a glob
monitor: null       # the result that ranks them; by default the validation score that most were judged by
monitor_mode: null  # min or max, where its name does not tell
output: null        # .html for a page with the curves; .csv .tsv .json .jsonl .parquet .xlsx for a table
overwrite: false
