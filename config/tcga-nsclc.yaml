# The paper's experiments on TCGA-NSCLC. docs/paper.md says how to get the slides and make the
# sheet, and camelyon16.yaml how we read the paper where it is vague or wrong.

samples: [config/tcga-nsclc.tsv]
paper: {cohort: tcga-nsclc}

tiles: {size_px: 256, mpp: 0.5}
mask: {method: otsu}
stains: {method: vahadane}

# By patient, where the paper splits slides: a patient's slides must not straddle a split.
evaluation: {folds: 4, test_fraction: 0.2, group_by: patient}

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
  - {kind: clam-sb, recipe: paper, options: {subtyping: true}}
  - {kind: clam-mb, recipe: paper, options: {subtyping: true}}
  - {kind: dsmil, recipe: paper}
  - {kind: transmil, recipe: paper}
