# The paper's experiments on Camelyon16. docs/paper.md says how to get the slides and make the
# sheet. The comments say how we read the paper where it is vague or wrong; tcga-nsclc.yaml reads
# it alike.

samples: [config/camelyon16.tsv]
paper: {cohort: camelyon16}

# The paper's 20x, by the file's own scale: scanners differ in what they call 20x.
tiles: {size_px: 256, mpp: 0.5}
# Plain Otsu, as printed. It keeps pen and loses pale tissue, so it is not hemil's default.
mask: {method: otsu}
# Eq. 6 and 7 give no lambda: it is 0.1. There is one stain matrix a slide, H first, since staining
# varies by slide and one tile may lack a stain.
stains: {method: vahadane}

# The sheet's `val` rows give the paper's one 8:2 split. Without them, each of 5 folds is one.
# Section 4.2 can be read as choosing on the test set, which inflates its figures. Here epoch and
# threshold come from validation alone. F1 is the positive class's. The AUC depends on neither
# threshold nor class, so compare by it. On TCGA the paper splits slides at random; here patients
# are split, since a patient's slides are alike.
evaluation: {folds: 5}

# Table 2. The first is the paper's own. It gives no length, so `epochs` and `pool_tiles` are ours,
# and not tuned. Tiles are drawn evenly over the training slides.
# - The ResNet50 is cut after `layer3`, as CLAM's is: the paper has 1,024 features, not 2,048.
# - It starts from ImageNet weights, as few have the compute for `init: random`.
# - Eq. 8 has no colour: a stain is one grey channel, three times. It is made before colour jitter,
#   since the matrix fits only the slide's own colours.
# - The paper's p is 0.2, the rate of the random greyscale that separation replaces; H and E are
#   equally likely.
# - Section 3.3 speaks of negative samples. SimSiam has none.
# - A step has 256 tiles, of which batch norm sees 32 at a time (`group_size`), to bound memory.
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
# - Eq. 9 links a tile to itself and its 8 neighbours, by distance with a tolerance, since imported
#   positions lie on no one lattice.
# - Eq. 10 and 11 are Velickovic's layer with ELU, which the paper cites; it gives no widths.
# - In Eq. 12, phi reduces each row to one gate a tile: only then is the product one vector a slide.
# - Pooling is the plain sum, in units of the mean training bag. That constant only rescales the
#   head; without it, bags of thousands of tiles diverge. A sum grows with the amount of tissue, so
#   hemil's default divides by the sum of the gates.
# - Lookahead is around RAdam, with k = 6 and alpha = 0.5, as in TransMIL.
# - The paper does not say which features its baselines had, so Table 1 is given for both.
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
