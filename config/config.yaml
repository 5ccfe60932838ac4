# A study names only what differs from the defaults, which are shown here.
# docs/config.md lists every key.

# Your sheets, such as [config/samples.tsv]. With none, the demo runs.
samples: []

# label: label                      # the one column of classes to learn. Or, in its place:
# targets: [TP53, {name: hrd, kind: regression}, {name: os, kind: survival, time: os_days, event: os_event}]
# tiles: {size_px: 256, mpp: 0.5}   # 20x

# Every encoder runs with every aggregator. An entry is a kind, or a mapping such as
# {name: gat-max, kind: gat, reduction: max}.
# encoders: [simsiam]               # dino-small, imagenet, timm, imported
# aggregators: [gat]                # mean, max, mil-score, mil-rnn, abmil, clam-sb, clam-mb, dsmil, transmil

# evaluation: {folds: 4, test_fraction: 0.2, group_by: patient, seed: 0}   # or group_by: site
