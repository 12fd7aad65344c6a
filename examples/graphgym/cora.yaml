out_dir: results
accelerator: cpu
dataset:
  format: PyG
  name: Cora
  dir: data/graphgym
  task: node
  task_type: classification
train:
  eval_period: 10
  enable_ckpt: false
model:
  type: gnn
  loss_fun: cross_entropy
gnn:
  layer_type: taylorconv
  layers_pre_mp: 0
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 40
  batchnorm: false
  l2norm: false
  dropout: 0.5
tgcn:
  matrix: gcn
  shift: 0.2
optim:
  optimizer: adam
  base_lr: 0.01
  max_epoch: 50
