# The paper's experiments on Camelyon16. docs/paper.md says how to get the slides and make the
# sheet, and why each vague place of the paper is read as it is here.

samples: [config/camelyon16.tsv]
paper: {cohort: camelyon16}

tiles: {size_px: 256, mpp: 0.5}
mask: {method: otsu}
stains: {method: vahadane}

# The sheet's `val` rows give the paper's one 8:2 split. Without them, each of 5 folds is one.
evaluation: {folds: 5}

# Table 2. The first is the paper's own. It gives no length, so `epochs` and `pool_tiles` are ours.
encoders:
  - &simsiam
    name: simsiam
    kind: simsiam
    variant: paper
    stains: [h, e]
    epochs: 20
    pool_tiles: 100000
  - {<<: *simsiam, name: simsiam-h, stains: [h]}
  - {<<: *simsiam, name: simsiam-grey, stains: []}
  - {kind: imagenet}

# Tables 1 and 3. `recipe: paper` is each model's published form and training.
aggregators:
  - {kind: gat, recipe: paper}
  - {name: gat-max, kind: gat, recipe: paper, reduction: max}
  - {kind: mean, recipe: paper}
  - {kind: max, recipe: paper}
  - {kind: mil-score, recipe: paper}
  - {kind: mil-rnn, recipe: paper}
  - {kind: abmil, recipe: paper}
  - {kind: clam-sb, recipe: paper}
  - {kind: clam-mb, recipe: paper}
  - {kind: dsmil, recipe: paper}
  - {kind: transmil, recipe: paper}
