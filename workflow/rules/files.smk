# A rule for each kind of result file, such as `mask_file` or `model_folder`. It has no action, so
# Snakemake deletes nothing for it: it only stands between the job that writes the file and whoever
# asks for it.
for rule_name, (file_pattern, product_of) in HEMIL.files.items():

    rule:
        name:
            rule_name
        input:
            HEMIL.maker(file_pattern, product_of),
        output:
            HEMIL.bundled(rule_name, file_pattern),
        wildcard_constraints:
            **dict.fromkeys(("target", "encoder", "aggregator", "slide_id"), "[^/]+"),
            file=r"[^/]+\.\w+",
        message:
            "{output}"


checkpoint usable_slides:
    """Tells `each_slide` that slides.tsv is up to date."""
    input:
        HEMIL.maker(touch(f"{HEMIL.results.state}/listed/{{step}}"), lambda w: f"listing/{w.step}"),
    output:
        touch(f"{HEMIL.results.state}/listed/{{step}}"),
    message:
        "usable_slides"
